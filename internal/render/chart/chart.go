// Package chart renders Helm charts with Helm's own packages.
//
// A render returns a State, which the caller stores with the deploy. While a release's inputs are those of its
// State, the next deploy renders nothing and needs neither the chart's repository nor the key to its values.
package chart

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"text/template"

	"github.com/Masterminds/sprig/v3"
	"github.com/opencontainers/go-digest"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
	"github.com/shipit-k8s/shipit/internal/render/replay"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// Source says where a chart is. Exactly one of Path and Remote is set, as in config.Chart.
type Source struct {
	Path                  string
	Remote, Repo, Version string
	PlainHTTP, Devel      bool
}

func (s Source) String() string {
	if s.Repo != "" {
		return strings.TrimSpace(s.Remote+" "+s.Version) + " from " + s.Repo
	}
	return strings.TrimSpace(s.Path + s.Remote + " " + s.Version)
}

// ValuesFile is the text of a values file, which SOPS may have encrypted.
type ValuesFile struct {
	Path    string
	Content []byte
	// InChart says that Path is a file of the chart, which has not been read.
	InChart bool
}

// Request is one release to render.
type Request struct {
	Release, Namespace string
	Source             Source
	Values             []ValuesFile
	Set                []config.ChartValue
	// Tags are the places of built images' tags, by file. What --write puts there is no change.
	Tags map[string]TagPlaces

	// The rest is for kustomize's helmCharts. Instance tells apart entries that share a release name.
	Instance string
	// Offline renders without the cluster's version, APIs and lookup, as kustomize does.
	Offline bool
	// ConfigHome replaces Helm's own folder of repositories and credentials.
	ConfigHome string
	// Unnamed and NameTemplate give the templates another name than Release.
	Unnamed                        bool
	NameTemplate, KubeVersion      string
	APIVersions                    []string
	OmitCRDs, SkipTests, SkipHooks bool
}

// ID names the release among those of one app.
func (req Request) ID() string { return req.Namespace + "/" + req.Release + req.Instance }

// sum is the stored hash of the release's inputs, so it must stay as it is. It leaves out local paths, which
// differ between machines. chart is nil for a pinned chart.
func (req Request) sum(chart *files) digest.Digest {
	var values [][]byte
	for _, file := range req.Values {
		values = append(values, req.Tags[file.Path].Neutral(file.Content))
		if file.InChart {
			values = append(values, []byte(file.Path))
		}
	}
	identity := req.Source.String()
	if chart != nil {
		identity = chart.sum(req.Tags[filepath.Join(req.Source.Path, "values.yaml")]).String()
	}
	var flags []string
	flag := func(wanted bool, flag string) {
		if wanted {
			flags = append(flags, flag)
		}
	}
	flag(req.Unnamed, "--generate-name")
	flag(req.NameTemplate != "", "--name-template="+req.NameTemplate)
	flag(req.KubeVersion != "", "--kube-version="+req.KubeVersion)
	flag(!req.OmitCRDs, "--include-crds")
	flag(req.SkipTests, "--skip-tests")
	flag(req.SkipHooks, "--no-hooks")
	for _, version := range req.APIVersions {
		flag(true, "--api-versions="+version)
	}
	text, _ := json.Marshal([]any{identity, values, req.Set, flags, req.Offline}) // plain data
	return digest.FromBytes(text)
}

// name is .Release.Name.
func (req Request) name() (string, error) {
	var name strings.Builder
	switch {
	case req.NameTemplate != "":
		parsed, err := template.New("nameTemplate").Funcs(sprig.TxtFuncMap()).Parse(req.NameTemplate)
		if err == nil {
			err = parsed.Execute(&name, nil)
		}
		if err != nil {
			return "", err
		}
	case req.Unnamed:
		name.WriteString("release-name")
	default:
		name.WriteString(req.Release)
	}
	if err := chartutil.ValidateReleaseName(name.String()); err != nil {
		return "", fmt.Errorf("release name %q: %w", name.String(), err)
	}
	return name.String(), nil
}

// Error is a failure to fetch or render a chart.
type Error struct {
	Release string
	Err     error
}

func (e *Error) Error() string { return fmt.Sprintf("rendering the chart %s: %v", e.Release, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Options are what reading a chart depends on.
type Options struct {
	CacheDir string
	Secrets  secrets.Reader
	// Skip picks the files in a chart's folder that shipit itself writes to, such as its log. It may be nil.
	Skip func(path string) bool
}

// Release is a chart with its values. It is not safe for concurrent use.
type Release struct {
	Request
	// Files and Dirs are the local ones that the chart consists of.
	Files, Dirs []string

	loader  loader
	secrets secrets.Reader
	inputs  digest.Digest
	// files is nil for a pinned chart, which is fetched only if it has to be rendered.
	files    *files
	compiled *compiled
	// texts are the values files in plain text, unless locked says why they cannot be decrypted here.
	texts     [][]byte
	locked    error
	decrypted []string
}

// Open reads a release's chart and decrypts its values.
func Open(ctx context.Context, req Request, opts Options) (*Release, error) {
	r := &Release{Request: req, secrets: opts.Secrets, loader: loader{opts.CacheDir, req.ConfigHome, opts.Skip}}
	// A local chart's own values.yaml may be encrypted too.
	own := filepath.Join(req.Source.Path, "values.yaml")
	if content, _ := textfile.ReadBytes(own, textfile.MaxSize); req.Source.Path != "" && sops.Recognize(own, content) != nil {
		r.Values = slices.Concat([]ValuesFile{{Path: own, Content: content}}, req.Values)
	}
	var err error
	if !req.Source.pinned() {
		if r.files, err = r.loader.load(ctx, req.Source, 0); err != nil {
			return nil, r.failure(err)
		}
		r.Files, r.Dirs = r.files.paths, r.files.dirs
	}
	r.inputs = r.sum(r.files)
	if err = r.decrypt(ctx); secrets.Unavailable(err) {
		r.locked, err = err, nil
	}
	return r, r.failure(err)
}

func (r *Release) decrypt(ctx context.Context) error {
	for _, file := range r.Values {
		content, hidden, err := r.secrets.Decrypt(ctx, file.Path, file.Content)
		if err != nil {
			return err
		}
		text, err := textfile.Decode(content)
		if err != nil {
			return fmt.Errorf("reading %s: %w", file.Path, err)
		}
		r.texts, r.decrypted = append(r.texts, []byte(text)), append(r.decrypted, hidden...)
	}
	return nil
}

// helmError is an error of Helm's, in one paragraph and without decrypted values.
type helmError struct{ text string }

func (e helmError) Error() string { return e.text }

func (r *Release) redacted(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	var lines []string
	for line := range strings.Lines(r.secrets.Redact(err.Error())) {
		if trimmed := strings.TrimSpace(line); trimmed != "" {
			lines = append(lines, trimmed)
		}
	}
	// An indented line would be taken for advice, and be left out where only the cause is shown.
	return helmError{strings.Join(lines, " ")}
}

func (r *Release) failure(err error) error {
	if err == nil {
		return nil
	}
	return &Error{r.Release, err}
}

// renderer is replay.Request's Render for one stage. apis and view are nil for a render that asks no cluster.
func (r *Release) renderer(ctx context.Context, at stage, apis *APIs, view *view) (renderFunc, error) {
	if r.locked != nil {
		return nil, r.locked
	}
	var err error
	if r.files == nil {
		if r.files, err = r.loader.load(ctx, r.Source, 0); err != nil {
			return nil, err
		}
	}
	if r.compiled == nil {
		c, err := compile(r.Request, r.files, r.texts)
		if err != nil {
			return nil, r.redacted(ctx, err)
		}
		r.compiled = c
	}
	name, err := r.name()
	if err != nil {
		return nil, err
	}
	caps, err := r.compiled.capabilitiesOf(apis)
	return func(funcs template.FuncMap, lookedUp func(*manifest.Object)) (replay.Output, error) {
		if view != nil {
			funcs["lookup"] = view.lookup(ctx, lookedUp)
		}
		out, err := r.compiled.render(ctx, name, at, caps, funcs)
		return out, r.redacted(ctx, err)
	}, err
}

type renderFunc = func(template.FuncMap, func(*manifest.Object)) (replay.Output, error)

// Preview renders the release as for an install, with no cluster and with new generated values.
// With quick, keys and hashes are only stand-ins.
func (r *Release) Preview(ctx context.Context, quick bool) (replay.Output, error) {
	render, err := r.renderer(ctx, stage{revision: 1}, nil, nil)
	if err != nil {
		return replay.Output{}, r.failure(err)
	}
	out, err := replay.Plain(render, quick)
	return out, r.failure(err)
}

// Sketch returns objects like those that Render will give, as quickly as it can. earlier is the stored State, if any.
func (r *Release) Sketch(ctx context.Context, earlier State) (replay.Output, error) {
	if earlier.Inputs == r.inputs && earlier.Output != "" {
		out, err := parse(earlier.Output)
		return out, r.failure(err)
	}
	return r.Preview(ctx, true)
}
