package chart

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/render/replay"
)

// skippedPrefix starts a comment in the output, so that a stored one still tells which hooks Helm has dropped.
const skippedPrefix = "# shipit: unknown hook: "

var (
	separator   = regexp.MustCompile(`(?m)^---[ \t]*(#.*)?\r?$`)
	sourceLine  = regexp.MustCompile(`(?m)^# Source: (.*)$`)
	skippedLine = regexp.MustCompile(`(?m)^` + skippedPrefix + `(.*)$`)
	crdsFolder  = regexp.MustCompile(`^[^/]+(/charts/[^/]+)*/crds/`)
)

// InCRDsFolder reports whether the object is from crds/, which Helm installs only where it is missing.
func InCRDsFolder(o replay.Object) bool { return crdsFolder.MatchString(o.Template) }

// SkippedHooks lists the values of the hook annotations for which Helm has left an object out.
func SkippedHooks(output replay.Output) (values []string) {
	if !strings.HasPrefix(output.Text, skippedPrefix) {
		return nil
	}
	for _, match := range skippedLine.FindAllStringSubmatch(output.Text, -1) {
		values = append(values, match[1])
	}
	return values
}

// parse reads what `helm template` would print. Its errors quote none of it, since it holds Secrets.
func parse(text string) (replay.Output, error) {
	out := replay.Output{Text: text}
	template, counts := "", map[string]int{}
	for _, document := range separator.Split(text, -1) {
		if match := sourceLine.FindStringSubmatch(document); match != nil {
			template = match[1]
		}
		object := &manifest.Object{}
		encoded, err := yaml.YAMLToJSON([]byte(document))
		if err != nil || json.Unmarshal(encoded, &object.Object) != nil {
			return out, fmt.Errorf("%s does not give a YAML mapping", cmp.Or(template, "the chart"))
		}
		items := []*manifest.Object{object}
		if len(object.Object) == 0 {
			continue
		} else if strings.HasSuffix(object.GetKind(), "List") && object.GetName() == "" {
			items = nil
			_ = object.EachListItem(func(item runtime.Object) error { // fails for a list with no items
				items = append(items, item.(*manifest.Object))
				return nil
			})
		}
		for _, item := range items {
			if item.GetAPIVersion() == "" || item.GetKind() == "" || item.GetName() == "" && item.GetGenerateName() == "" {
				return out, fmt.Errorf("%s gives an object without apiVersion, kind or metadata.name", template)
			}
			dropNulls(item.Object, "metadata")
			group := template + "#" + item.GetKind()
			counts[group]++
			if item != object {
				encoded, _ = yaml.Marshal(item.Object) // it came from YAML
				document = string(encoded)
			}
			out.Objects = append(out.Objects, replay.Object{Object: item, Template: template, ID: fmt.Sprint(group, counts[group]), YAML: document})
		}
	}
	return out, nil
}

// dropNulls removes the `annotations:` with nothing below it that templates leave behind.
func dropNulls(object map[string]any, field string) {
	fields, _ := object[field].(map[string]any)
	for key, value := range fields {
		if value == nil {
			delete(fields, key)
		}
	}
}
