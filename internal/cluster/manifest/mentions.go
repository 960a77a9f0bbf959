package manifest

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

// PassesOn reports whether an object has an image's reference anywhere but in its image fields: in a ConfigMap's
// data, a variable, an argument or an annotation of its pods. Some program then starts pods of its own with it.
func PassesOn(object *Object, ref string) bool {
	// The word api:1 is neither in shop/api:1 nor in api:1-dirty.
	word, mentions := regexp.MustCompile(`(^|[^\w./-])`+regexp.QuoteMeta(ref)+`($|[^\w./-])`), 0
	EachString(object.Object, func(path, text string) {
		declared := !strings.HasPrefix(path, ".metadata.") && !strings.HasPrefix(path, ".status.")
		if declared && strings.Contains(text, ref) && word.MatchString(text) {
			mentions++
		}
	})
	for _, use := range Images(object) {
		if use.Ref == ref {
			mentions--
		}
	}
	return mentions > 0
}

// EachString visits the strings in a parsed value, in the order of their keys. A path such as .rules.host leaves
// out list indices.
func EachString(value any, visit func(path, text string)) {
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case string:
			visit(path, value)
		case []any:
			for _, item := range value {
				walk(path, item)
			}
		case map[string]any:
			for _, name := range slices.Sorted(maps.Keys(value)) {
				walk(path+"."+name, value[name])
			}
		}
	}
	walk("", value)
}
