package deploy

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

var (
	// The API server has no type for this refusal, and names the field only in its text.
	undeclaredField = regexp.MustCompile(`the cluster refuses (\S+): [^\n]*?\s+(\.\S+): field not declared in schema`)
	pathStep        = regexp.MustCompile(`\.([^.\[]+)|\[(\d+)\]|\[(\w+)="?([^",\]]*)[^\]]*\]`)
)

// adviseOnChartFields says what to do if the cluster has refused a field of a chart's object that does not exist.
// Such a chart works with Helm 3, which lets the server drop the field.
func adviseOnChartFields(err error, facts plan.Facts) error {
	if err == nil {
		return nil
	}
	for _, match := range undeclaredField.FindAllStringSubmatch(err.Error(), -1) {
		at := slices.IndexFunc(facts.Manifests, func(o *manifest.Object) bool { return manifest.KeyOf(o).String() == match[1] })
		if at < 0 || facts.Releases.Of(facts.Manifests[at]) == "" {
			continue
		}
		object := facts.Manifests[at]
		return fmt.Errorf("%w\n  Helm 3 ignores such a field: remove it from the values or the template of the chart %s\n"+
			"  if the chart is not yours, list it under a kustomization's helmCharts, with the same releaseName, and add there:\n"+
			"  patches: [{target: {kind: %s, name: %s}, patch: '- {op: remove, path: %s}'}]",
			err, facts.Releases.Of(object), object.GetKind(), object.GetName(), pointerTo(object, match[2]))
	}
	return err
}

// pointerTo turns the server's .spec.containers[name="db"].port into /spec/containers/0/port.
func pointerTo(object *manifest.Object, path string) (pointer string) {
	var at any = object.Object
	for _, step := range pathStep.FindAllStringSubmatch(path, -1) {
		if fields, _ := at.(map[string]any); step[1] != "" {
			at, pointer = fields[step[1]], pointer+"/"+step[1]
			continue
		}
		items, _ := at.([]any)
		index, err := strconv.Atoi(step[2])
		if err != nil {
			index = slices.IndexFunc(items, func(item any) bool {
				fields, _ := item.(map[string]any)
				return fmt.Sprint(fields[step[3]]) == step[4]
			})
		}
		if index >= 0 && index < len(items) {
			at = items[index]
		}
		pointer += "/" + strconv.Itoa(index)
	}
	return pointer
}
