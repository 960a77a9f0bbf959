package manifest

import "strings"

// PassesOn reports whether an object has an image's reference anywhere but in its image fields: in a ConfigMap's
// data, a variable, an argument or an annotation of its pods. Some program then starts pods of its own with it.
func PassesOn(object *Object, ref string) bool {
	mentions := 0
	for field, value := range object.Object {
		if field != "metadata" && field != "status" {
			mentions += countMentions(value, ref)
		}
	}
	for _, use := range Images(object) {
		if use.Ref == ref {
			mentions--
		}
	}
	return mentions > 0
}

// countMentions counts the strings in a parsed value that contain ref as a whole word.
func countMentions(value any, ref string) (count int) {
	switch value := value.(type) {
	case map[string]any:
		for _, field := range value {
			count += countMentions(field, ref)
		}
	case []any:
		for _, item := range value {
			count += countMentions(item, ref)
		}
	case string:
		if containsWord(value, ref) {
			return 1
		}
	}
	return count
}

// containsWord does not find api:1 in shop/api:1, nor in api:1-dirty.
func containsWord(text, ref string) bool {
	const inReference = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._/-"
	endsWord := func(at int) bool { return at < 0 || at >= len(text) || strings.IndexByte(inReference, text[at]) < 0 }
	for from := 0; ; {
		at := strings.Index(text[from:], ref)
		if at < 0 {
			return false
		}
		start := from + at
		if endsWord(start-1) && endsWord(start+len(ref)) {
			return true
		}
		from = start + 1
	}
}
