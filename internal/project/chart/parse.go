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
)

// Object is an object of helm's output.
type Object struct {
	*manifest.Object
	// Template is the file that it came from, such as db/templates/secret.yaml.
	Template string
}

var (
	separator  = regexp.MustCompile(`(?m)^---[ \t]*(#.*)?\r?$`)
	sourceLine = regexp.MustCompile(`(?m)^# Source: (.*)$`)
	crdsFolder = regexp.MustCompile(`^[^/]+(/charts/[^/]+)*/crds/`)
)

// InCRDsFolder reports whether the object is from crds/, which Helm installs only where it is missing.
func (o Object) InCRDsFolder() bool { return crdsFolder.MatchString(o.Template) }

// SplitCRDs takes the files of crds/ out of helm's output.
func SplitCRDs(output string) (crds, rest string) {
	var parts [2]strings.Builder
	into := 1
	for _, document := range separator.Split(output, -1) {
		if match := sourceLine.FindStringSubmatch(document); match != nil {
			into = 1
			if crdsFolder.MatchString(match[1]) {
				into = 0
			}
		}
		parts[into].WriteString("---\n" + strings.TrimPrefix(document, "\n"))
	}
	return parts[0].String(), parts[1].String()
}

// Parse reads helm's output. Its errors quote nothing of it, since it holds Secrets.
func Parse(output string) (objects []Object, err error) {
	template := ""
	for _, document := range separator.Split(output, -1) {
		if match := sourceLine.FindStringSubmatch(document); match != nil {
			template = match[1]
		}
		object := &manifest.Object{}
		text, err := yaml.YAMLToJSON([]byte(document))
		if err != nil || json.Unmarshal(text, &object.Object) != nil {
			return nil, fmt.Errorf("%s does not give a YAML mapping", cmp.Or(template, "helm"))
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
				return nil, fmt.Errorf("%s gives an object without apiVersion, kind or metadata.name", template)
			}
			dropNulls(item.Object, "metadata")
			objects = append(objects, Object{item, template})
		}
	}
	return objects, nil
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
