package chart

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
)

// run is one helm template.
type run struct {
	helm     helm
	request  Request
	chart    *files
	values   [][]byte
	revision int
	upgrade  bool
	// later moves the clock on, so that a timestamp differs from the first render's in every part.
	later bool

	cluster *kube.Cluster // nil for none
	apis    apis
	hidden  Lookups // the chart's own objects among these are not found
}

type result struct {
	text    string
	lookups Lookups
}

func (r *Renderer) decrypt(ctx context.Context, files []ValuesFile) (values [][]byte, decrypted []string, err error) {
	for _, file := range files {
		content, hidden, err := r.secrets.Decrypt(ctx, file.Path, file.Content)
		if err != nil {
			return nil, nil, err
		}
		decrypted = append(decrypted, hidden...)
		text, err := textfile.Decode(content)
		if err != nil {
			return nil, nil, fmt.Errorf("reading %s: %w", file.Path, err)
		}
		values = append(values, []byte(text))
	}
	return values, decrypted, nil
}

// mentions looks at the values too, since charts pass them to tpl.
func (r run) mentions(pattern *regexp.Regexp) bool {
	texts := slices.Clone(r.values)
	for _, value := range r.request.Set {
		texts = append(texts, []byte(value.Value))
	}
	for _, content := range r.chart.content {
		texts = append(texts, content)
	}
	return slices.ContainsFunc(texts, func(text []byte) bool { return slices.ContainsFunc(action.FindAll(text, -1), pattern.Match) })
}

// pair renders once, or twice side by side.
func (r run) pair(ctx context.Context, twice bool) (first, second result, err error) {
	var group errgroup.Group
	if later := r; twice {
		later.later = true
		group.Go(func() (err error) { second, err = later.template(ctx); return err })
	}
	first, err = r.template(ctx)
	if secondErr := group.Wait(); err == nil {
		err = secondErr
	}
	return first, second, err
}

var (
	action = regexp.MustCompile("(?s)\\{\\{(?:-? ?/\\*.*?\\*/ ?-?|(?:\"(?:[^\"\\\\\\n]|\\\\.)*\"|`[^`]*`|[^\"`])*?)\\}\\}")
	// operand matches comments and strings too, so that nothing in them is taken for one.
	operand = regexp.MustCompile("(?s)/\\*.*?\\*/|\"(?:[^\"\\\\]|\\\\.)*\"|`[^`]*`|[$.\\w]+")
)

// rewrite does what helm template has no flag for: it sets .Release.Revision, and the time.
func (r run) rewrite(text []byte) []byte {
	return action.ReplaceAllFunc(text, func(action []byte) []byte {
		return operand.ReplaceAllFunc(action, func(operand []byte) []byte {
			switch word := string(operand); {
			case word == "now" && r.later:
				return []byte(`(now | dateModify "9601h1m1.111111111s")`)
			case strings.HasSuffix(word, ".Release.Revision") && r.revision > 1:
				return []byte(strconv.Itoa(r.revision))
			}
			return operand
		})
	})
}

var unknownKind = regexp.MustCompile(`no matches for kind "(\w+)" in version "([\w./-]+)"`)

func (r run) template(ctx context.Context) (result, error) {
	path, cleanUp, err := r.chart.onDisk(r.rewrite)
	if err != nil {
		return result{}, err
	}
	defer cleanUp()
	out, err := r.call(ctx, path)
	if err == nil || r.cluster == nil {
		return out, err
	}
	// helm refuses a kind whose CRD comes with this deploy. If none does, shipit's own check says so.
	var unknown []Kind
	for _, match := range unknownKind.FindAllStringSubmatch(err.Error(), -1) {
		unknown = append(unknown, Kind{GroupVersionKind: schema.FromAPIVersionAndKind(match[2], match[1]), Plural: strings.ToLower(match[1]) + "s", Namespaced: true})
	}
	if len(unknown) == 0 {
		return out, err
	}
	r.apis = r.apis.with(unknown)
	return r.call(ctx, path)
}

func (r run) call(ctx context.Context, path string) (out result, err error) {
	req := r.request
	c := call{args: append([]string{"template", "--namespace=" + req.Namespace}, req.Flags...)}
	if r.upgrade {
		c.args = append(c.args, "--is-upgrade")
	}
	var names []string // of the pipes, for errors
	for i, content := range r.values {
		pipe := c.pipe(r.rewrite(content))
		c.args, names = append(c.args, "--values="+pipe), append(names, pipe+":", req.Values[i].Path+":")
	}
	for _, value := range req.Set {
		if value.Typed {
			c.args = append(c.args, "--set="+value.Path+"="+value.Value)
		} else {
			c.args = append(c.args, "--set-file="+value.Path+"="+c.pipe([]byte(value.Value)))
		}
	}
	var server *server
	if r.cluster != nil {
		if server, err = serve(r.cluster, r.apis, r.hidden); err != nil {
			return out, err
		}
		defer server.close()
		c.args, c.env = append(c.args, r.clusterFlags()...), []string{"HELM_KUBEAPISERVER=" + server.url, "HELM_BURST_LIMIT=10000"}
	}
	c.args = append(c.args, "--")
	if !slices.ContainsFunc(req.Flags, namesRelease) {
		c.args = append(c.args, req.Release)
	}
	c.args = append(c.args, path)
	out.text, err = r.helm.run(ctx, c)
	if err != nil && ctx.Err() == nil {
		if server != nil {
			names = append(names, server.url, r.cluster.Config.Host)
		}
		if req.Source.Path != path {
			names = append(names, path+string(os.PathSeparator), "")
		}
		err = errors.New(strings.NewReplacer(names...).Replace(err.Error()))
	}
	if server != nil {
		out.lookups = server.seen()
	}
	return out, err
}

func namesRelease(flag string) bool {
	return flag == "--generate-name" || strings.HasPrefix(flag, "--name-template=")
}

func (r run) clusterFlags() []string {
	flags := []string{"--dry-run=server", "--take-ownership", "--disable-openapi-validation"}
	switch {
	case r.helm.atLeast(4, 0):
		return flags
	case r.helm.atLeast(3, 17):
		return append(flags, "--validate")
	}
	// Before --take-ownership, --validate refuses objects that exist. Before 3.13, template has no lookup.
	flags = []string{"--kube-version=" + r.apis.version.GitVersion, "--api-versions=" + strings.Join(r.apis.names(), ",")}
	if r.helm.atLeast(3, 13) {
		flags = append(flags, "--dry-run=server")
	}
	return flags
}
