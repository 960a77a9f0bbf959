package chart

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	helmloader "helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	helmrelease "helm.sh/helm/v4/pkg/release/v1"
	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"
	"helm.sh/helm/v4/pkg/strvals"
	"sigs.k8s.io/yaml"

	"github.com/shipit-k8s/shipit/internal/render/replay"
)

// compiled is a chart with its values, ready to be rendered many times. It takes the steps of `helm template`.
type compiled struct {
	request Request
	chart   *helmchart.Chart
	values  map[string]any
	// usesAPIs says that the output may depend on the cluster's version and APIs.
	usesAPIs bool
	// validated says that the values have passed the chart's schema, which takes longer than a render.
	validated bool
}

var capabilities = regexp.MustCompile(`\bCapabilities\b`)

// compile takes the plain text of each of the request's values files.
func compile(req Request, f *files, texts [][]byte) (*compiled, error) {
	c := &compiled{request: req, values: map[string]any{}}
	for i, file := range req.Values {
		text, found := texts[i], true
		if file.InChart {
			text, found = f.content[file.Path]
		}
		if !found {
			return nil, fmt.Errorf("%s has no file %s", req.Source, file.Path)
		}
		values, err := helmloader.LoadValues(bytes.NewReader(text))
		if err != nil {
			return nil, fmt.Errorf("failed to parse %s: %w", file.Path, err)
		}
		c.values, c.usesAPIs = helmloader.MergeMaps(c.values, values), c.usesAPIs || capabilities.Match(text)
	}
	for _, value := range req.Set {
		var err error
		if value.Typed {
			err = strvals.ParseInto(value.Path+"="+value.Value, c.values)
		} else { // as a file's content, in which commas and backslashes mean nothing
			err = strvals.ParseIntoFile(value.Path+"=-", c.values, func([]rune) (any, error) { return value.Value, nil })
		}
		if err != nil {
			return nil, fmt.Errorf("setting %s: %w", value.Path, err)
		}
		c.usesAPIs = c.usesAPIs || capabilities.MatchString(value.Value)
	}
	c.usesAPIs = c.usesAPIs || slices.ContainsFunc(slices.Collect(maps.Values(f.content)), capabilities.Match)
	var err error
	if c.chart, err = helmloader.LoadFiles(f.buffered()); err != nil {
		return nil, err
	}
	if err := checkInstallable(c.chart); err != nil {
		return nil, err
	}
	return c, chartutil.ProcessDependencies(c.chart, c.values)
}

func checkInstallable(chart *helmchart.Chart) error {
	if kind := chart.Metadata.Type; kind != "" && kind != "application" {
		return fmt.Errorf("%s charts are not installable", kind)
	}
	for _, wanted := range chart.Metadata.Dependencies {
		if !slices.ContainsFunc(chart.Dependencies(), func(sub *helmchart.Chart) bool { return sub.Name() == wanted.Name }) {
			return fmt.Errorf("its dependency %s is missing in charts/\n  put it there, or name its repository in Chart.yaml", wanted.Name)
		}
	}
	return nil
}

// capabilitiesOf returns the cluster's, or with nil Helm's defaults and those that the request adds.
func (c *compiled) capabilitiesOf(apis *APIs) (*common.Capabilities, error) {
	caps := common.DefaultCapabilities.Copy()
	caps.APIVersions = slices.Concat(caps.APIVersions, c.request.APIVersions)
	version := c.request.KubeVersion
	if apis != nil {
		version, caps.APIVersions = apis.Version.GitVersion, apis.Names
	}
	if version != "" {
		parsed, err := common.ParseKubeVersion(version)
		if err != nil {
			return nil, fmt.Errorf("invalid kube version %q: %w", version, err)
		}
		caps.KubeVersion = *parsed
	}
	if wanted := c.chart.Metadata.KubeVersion; wanted != "" && !chartutil.IsCompatibleRange(wanted, caps.KubeVersion.String()) {
		return nil, fmt.Errorf("chart requires kubeVersion: %s which is incompatible with Kubernetes %s", wanted, caps.KubeVersion.Version)
	}
	return caps, nil
}

// stage is the point in a release's life that a render is for.
type stage struct {
	revision int
	upgrade  bool
}

func (c *compiled) render(ctx context.Context, name string, at stage, caps *common.Capabilities, funcs template.FuncMap) (replay.Output, error) {
	if err := ctx.Err(); err != nil {
		return replay.Output{}, err
	}
	release := common.ReleaseOptions{
		Name: name, Namespace: c.request.Namespace, Revision: at.revision, IsInstall: !at.upgrade, IsUpgrade: at.upgrade,
	}
	values, err := commonutil.ToRenderValuesWithSchemaValidation(c.chart, c.values, release, caps, c.validated)
	if err != nil {
		return replay.Output{}, err
	}
	c.validated = true
	custom := maps.Clone(joiningFuncs())
	maps.Copy(custom, funcs)
	rendered, err := engine.Engine{CustomTemplateFuncs: custom}.RenderWithContext(ctx, c.chart, values)
	if err != nil {
		return replay.Output{}, err
	}
	notes := rendered[path.Join(c.chart.Name(), "templates", "NOTES.txt")]
	maps.DeleteFunc(rendered, func(name, _ string) bool { return strings.HasSuffix(name, "NOTES.txt") })
	text, err := c.join(rendered)
	if err != nil {
		return replay.Output{}, err
	}
	out, err := parse(text)
	out.Notes = strings.TrimSpace(notes)
	out.Values, _ = values.Table("Values") // it is always there
	return out, err
}

// join puts the rendered files in Helm's order.
func (c *compiled) join(rendered map[string]string) (string, error) {
	hooks, manifests, err := releaseutil.SortManifests(rendered, nil, releaseutil.InstallOrder)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	for _, events := range unknownHooks(rendered, hooks) {
		text.WriteString(skippedPrefix + events + "\n")
	}
	add := func(source, content string) { fmt.Fprintf(&text, "---\n# Source: %s\n%s\n", source, content) }
	if !c.request.OmitCRDs {
		crds := c.chart.CRDObjects()
		slices.SortFunc(crds, func(a, b helmchart.CRD) int { return strings.Compare(a.Filename, b.Filename) })
		for _, crd := range crds {
			add(crd.Filename, string(crd.File.Data))
		}
	}
	for _, m := range manifests {
		add(m.Name, m.Content)
	}
	for _, hook := range hooks {
		if !c.request.SkipHooks && (!c.request.SkipTests || !slices.Contains(hook.Events, helmrelease.HookTest)) {
			add(hook.Path, hook.Manifest)
		}
	}
	return text.String(), nil
}

// unknownHooks lists the hook annotations of the objects that Helm has dropped.
func unknownHooks(rendered map[string]string, known []*helmrelease.Hook) (annotations []string) {
	for _, content := range rendered {
		if !strings.Contains(content, helmrelease.HookAnnotation) {
			continue
		}
		for _, document := range releaseutil.SplitManifests(content) {
			var head releaseutil.SimpleHead
			isKnown := slices.ContainsFunc(known, func(hook *helmrelease.Hook) bool { return hook.Manifest == document })
			if !isKnown && yaml.Unmarshal([]byte(document), &head) == nil && head.Metadata != nil {
				if events, isHook := head.Metadata.Annotations[helmrelease.HookAnnotation]; isHook {
					annotations = append(annotations, strings.Join(strings.Fields(events), " "))
				}
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(annotations)))
}
