// Package chart renders Helm charts with the user's helm.
//
// A render is stored in the cluster with a hash of all that went into it, so that a deploy with
// nothing changed runs no helm, from any machine. Only fetched charts are stored on disk.
package chart

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/secrets"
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
	// Instance tells apart the charts of a kustomization, which may share a release name.
	Instance string
	// Flags are further flags of helm template.
	Flags []string
	// Offline renders without the cluster's version, APIs and lookup, as kustomize does.
	Offline bool
	// ConfigHome replaces helm's own folder of repositories and credentials.
	ConfigHome string
}

// Output is what a chart gives.
type Output struct {
	// First is helm's output. Second is that of another run, or "" if the chart generates nothing.
	First, Second string
	// Files and Dirs are the local ones that the chart consists of.
	Files, Dirs []string
	// InstalledByHelm says that Helm has a release of this name in the namespace.
	InstalledByHelm bool
}

// Renderer renders the charts of one app. It is safe for concurrent use.
type Renderer struct {
	secrets  secrets.Reader
	cacheDir string
	cluster  *kube.Cluster
	skip     func(path string) bool
	earlier  func() (Renders, error)
	apis     func() (apis, error)
	helm     func() (helm, error)

	mu   sync.Mutex
	done Renders
}

// Options are what a Renderer works with.
type Options struct {
	CacheDir string
	Secrets  secrets.Reader
	// Skip picks the files in a chart's folder that shipit itself writes to, such as its log.
	Skip func(path string) bool
	// With no Cluster, each chart is rendered once, as for an install.
	Cluster *kube.Cluster
	// Earlier gives the renders of the last deploy.
	Earlier func() (Renders, error)
}

// NewRenderer returns a renderer for one command.
func NewRenderer(ctx context.Context, opts Options) *Renderer {
	return &Renderer{
		secrets: opts.Secrets, cacheDir: opts.CacheDir, skip: opts.Skip, cluster: opts.Cluster, earlier: opts.Earlier, done: Renders{},
		apis: sync.OnceValues(func() (apis, error) { return discover(ctx, opts.Cluster) }),
		helm: sync.OnceValues(func() (helm, error) { return findHelm(ctx) }),
	}
}

// Error is a failure to fetch or render a chart.
type Error struct {
	Release string
	Err     error
}

func (e *Error) Error() string { return fmt.Sprintf("rendering the chart %s: %v", e.Release, e.Err) }
func (e *Error) Unwrap() error { return e.Err }

// Render renders a release as if the cluster served the defined kinds too.
func (r *Renderer) Render(ctx context.Context, req Request, defined []Kind) (Output, error) {
	out, err := r.render(ctx, req.withOwnValues(), defined)
	if err != nil {
		return out, &Error{req.Release, err}
	}
	return out, nil
}

// inputs is all that a render depends on.
type inputs struct {
	chart     *files // nil for a pinned chart, which is fetched only if it has to be rendered
	values    [][]byte
	decrypted []string
	locked    error // why the values could not be decrypted
	apis      apis
	earlier   Render
	revision  int  // of Helm's own release, or 0
	current   bool // whether the earlier render's lookups still give the same
}

func (r *Renderer) gather(ctx context.Context, req Request, defined []Kind) (in inputs, err error) {
	group, ctx := errgroup.WithContext(ctx)
	if !req.Source.pinned() {
		group.Go(func() (err error) { in.chart, err = r.load(ctx, req.Source, req.ConfigHome); return err })
	}
	group.Go(func() (err error) {
		in.values, in.decrypted, err = r.decrypt(ctx, req.Values)
		if secrets.Unavailable(err) {
			in.locked, err = err, nil
		}
		return err
	})
	if r.cluster == nil {
		return in, group.Wait()
	}
	group.Go(func() (err error) { in.revision, err = helmRevision(ctx, r.cluster, req); return err })
	group.Go(func() error {
		earlier, err := r.earlier()
		in.earlier = earlier[req.id()]
		if err == nil {
			in.current = in.earlier.Lookups.current(ctx, r.cluster)
		}
		return err
	})
	if !req.Offline {
		group.Go(func() error {
			served, err := r.apis()
			in.apis = served.with(defined)
			return err
		})
	}
	err = group.Wait()
	return in, err
}

func (req Request) id() string { return req.Namespace + "/" + req.Release + req.Instance }

// sum leaves out local paths, which differ between machines.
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
	text, _ := json.Marshal([]any{identity, values, req.Set, req.Flags, req.Offline}) // plain data
	return digest.FromBytes(text)
}

func (r *Renderer) render(ctx context.Context, req Request, defined []Kind) (out Output, err error) {
	in, err := r.gather(ctx, req, defined)
	if err != nil {
		return out, err
	}
	out.InstalledByHelm = in.revision > 0
	if in.chart != nil {
		out.Files, out.Dirs = in.chart.paths, in.chart.dirs
	}
	next := Render{Inputs: req.sum(in.chart), APIs: in.apis.sum(), Revision: cmp.Or(in.earlier.Revision, in.revision, 1)}
	if in.earlier.Revision > 0 && in.earlier.Inputs != next.Inputs {
		next.Revision++
	}
	switch {
	case in.earlier.Inputs == next.Inputs && cmp.Or(in.earlier.APIs, next.APIs) == next.APIs && in.current && in.earlier.First != "":
		next = in.earlier
		if in.locked != nil {
			r.secrets.Remember(next.Decrypted)
			cause, _, _ := strings.Cut(in.locked.Error(), "\n")
			r.secrets.Warn(fmt.Sprintf("%s: the chart %s has not changed, so it stays as it was deployed", cause, req.Release))
		}
	case in.locked != nil:
		return out, in.locked
	default:
		if next, err = r.runHelm(ctx, req, in, next); err != nil {
			if redacted := r.secrets.Redact(err.Error()); redacted != err.Error() {
				err = errors.New(redacted)
			}
			return out, err
		}
		next.Decrypted = in.decrypted
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.done[req.id()] = next
	out.First, out.Second = next.First, next.Second
	return out, nil
}

// runHelm fills in a render's output and lookups.
func (r *Renderer) runHelm(ctx context.Context, req Request, in inputs, next Render) (_ Render, err error) {
	run := run{request: req, chart: in.chart, values: slices.Clone(in.values), revision: next.Revision, apis: in.apis}
	if run.helm, err = r.helm(); err != nil {
		return next, err
	}
	if run.chart == nil {
		if run.chart, err = r.load(ctx, req.Source, req.ConfigHome); err != nil {
			return next, err
		}
	}
	for i, file := range req.Values {
		if content, found := run.chart.content[file.Path]; file.InChart && !found {
			return next, fmt.Errorf("%s has no file %s", req.Source, file.Path)
		} else if file.InChart {
			run.values[i] = content
		}
	}
	if !req.Offline {
		run.cluster = r.cluster
	}
	run.upgrade = next.Revision > 1
	twice := r.cluster != nil && run.mentions(generators)
	first, second, err := run.pair(ctx, twice)
	if err != nil && req.Offline && run.upgrade {
		// Many charts refuse an upgrade in which lookup does not find their password.
		run.upgrade = false
		first, second, err = run.pair(ctx, twice)
	}
	if err != nil {
		return next, err
	}
	next.First, next.Second = first.text, second.text
	if !run.mentions(usesLookup) {
		first.lookups = nil // they are helm's own
	}
	if !run.mentions(usesAPIs) {
		next.APIs = ""
	}
	next.Lookups = first.lookups.classified(first.text)
	if twice && checksum.MatchString(first.text) && next.Lookups.foundOwn() {
		next.Second = run.varyChecksums(ctx, second.text, next.Lookups)
	}
	// What the chart has looked up must be remembered like what it generates, or `down` would lose it.
	if next.Second == next.First && !next.Lookups.foundOwn() {
		next.Second = ""
	}
	return next, nil
}

var (
	generators = regexp.MustCompile(`\b(rand[A-Z]\w*|gen[A-Z]\w*|uuidv4|htpasswd|bcrypt|encryptAES|shuffle|now|ago|keys|values)\b`)
	usesLookup = regexp.MustCompile(`\blookup\b`)
	usesAPIs   = regexp.MustCompile(`\bCapabilities\b`)
	checksum   = regexp.MustCompile(`(?m)^(\s*\S*checksum\S*: +["']?)([0-9a-f]{64})`)
)

// varyChecksums makes each checksum that depends on a lookup of the chart's own objects differ from the
// first render's. At the install it was that of a password which the chart generated and threw away.
func (r run) varyChecksums(ctx context.Context, text string, lookups Lookups) string {
	r.hidden, r.upgrade = lookups, false
	blind, err := r.template(ctx)
	if err != nil {
		return text // then the chart does not generate what it looks up
	}
	return checksum.ReplaceAllStringFunc(text, func(line string) string {
		parts := checksum.FindStringSubmatch(line)
		if strings.Contains(blind.text, parts[2]) {
			return line
		}
		return parts[1] + digest.FromString(parts[2]).Encoded()
	})
}

// Renders returns what has been rendered, for the next deploy. Call it once that is live: a chart's
// own objects are then as it expects to find them.
func (r *Renderer) Renders(ctx context.Context) Renders {
	r.mu.Lock()
	defer r.mu.Unlock()
	renders := maps.Clone(r.done)
	for _, id := range slices.Sorted(maps.Keys(renders)) {
		render := renders[id]
		render.Lookups = render.Lookups.refreshed(ctx, r.cluster)
		renders[id] = render
	}
	return renders
}
