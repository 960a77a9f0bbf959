package project

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
	"github.com/shipit-k8s/shipit/internal/project/chart"
	"github.com/shipit-k8s/shipit/overlay"
)

// helmCharts renders the charts of one overlay, each once. Kustomize calls it from one render at a time.
type helmCharts struct {
	loader       *loader
	outputs      map[string]chart.Output
	secretValues []string
}

func (h *helmCharts) first(ctx context.Context, entry overlay.HelmChart) ([]byte, []string, error) {
	out, err := h.render(ctx, entry)
	return []byte(out.First), out.Files, err
}

func (h *helmCharts) second(ctx context.Context, entry overlay.HelmChart) ([]byte, []string, error) {
	out, err := h.render(ctx, entry)
	return []byte(cmp.Or(out.Second, out.First)), out.Files, err
}

func (h *helmCharts) render(ctx context.Context, entry overlay.HelmChart) (chart.Output, error) {
	key, _ := json.Marshal(entry) // it came from JSON
	if out, known := h.outputs[string(key)]; known {
		return out, nil
	}
	l := h.loader
	request := requestFor(entry, l.target.DefaultNamespace)
	names := fmt.Sprint(request.Namespace, "/", request.Release, "/", entry.Name)
	l.instances[names]++
	request.Instance = fmt.Sprint("/", entry.Name, "/", l.instances[names])
	out, err := l.renderer(ctx, request.Namespace).Render(ctx, request, nil)
	if err != nil {
		return out, err
	}
	l.warnOfHelm(request, out)
	parsed, _ := chart.Parse(out.First) // kustomize reports it
	var objects []*manifest.Object
	for _, object := range parsed {
		objects = append(objects, object.Object)
		if object.InCRDsFolder() && !entry.IncludeCRDs {
			l.offers = append(l.offers, offer{object.Object, out.InstalledByHelm})
		}
	}
	l.sources.noteRelease(request, out, objects)
	if !entry.IncludeCRDs {
		_, out.First = chart.SplitCRDs(out.First)
		if out.Second != "" {
			_, out.Second = chart.SplitCRDs(out.Second)
		}
	}
	h.outputs[string(key)], h.secretValues = out, append(h.secretValues, secretValues(valuesOf(entry.Files), objects)...)
	return out, nil
}

// requestFor gives helm what kustomize would.
func requestFor(entry overlay.HelmChart, defaultNamespace string) chart.Request {
	request := chart.Request{
		Release: cmp.Or(entry.ReleaseName, entry.Name), Namespace: cmp.Or(entry.Namespace, defaultNamespace),
		Source: chart.Source{Path: entry.Dir}, Values: valuesOf(entry.Values), Offline: true, ConfigHome: entry.ConfigHome,
	}
	if entry.Dir == "" {
		request.Source = chart.Source{Remote: entry.Name, Repo: entry.Repo, Version: entry.Version, Devel: entry.Devel}
	}
	flag := func(wanted bool, flag string) {
		if wanted {
			request.Flags = append(request.Flags, flag)
		}
	}
	flag(entry.ReleaseName == "" && entry.NameTemplate == "", "--generate-name")
	flag(entry.NameTemplate != "", "--name-template="+entry.NameTemplate)
	flag(entry.KubeVersion != "", "--kube-version="+entry.KubeVersion)
	flag(!entry.OmitCRDs, "--include-crds")
	flag(entry.SkipTests, "--skip-tests")
	flag(entry.SkipHooks, "--no-hooks")
	for _, version := range entry.ApiVersions {
		flag(true, "--api-versions="+version)
	}
	return request
}

func valuesOf(files []overlay.HelmValues) (values []chart.ValuesFile) {
	for _, file := range files {
		values = append(values, chart.ValuesFile(file))
	}
	return values
}

func holdsAny(dir string, files []string) bool {
	return slices.ContainsFunc(files, func(file string) bool { return realpath.Within(dir, file) })
}
