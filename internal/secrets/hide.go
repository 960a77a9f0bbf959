package secrets

import (
	"reflect"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// HideDecrypted returns two states of an object, either of which may be nil, with the decrypted values in them
// masked. It leaves Secrets to manifest.MaskedPair. all is the app's objects.
func (a App) HideDecrypted(all []*manifest.Object, before, after *manifest.Object) (*manifest.Object, *manifest.Object) {
	values := a.shared.plain.keys()
	if len(values) == 0 && !a.preview || manifest.MayBeSecret(before) || manifest.MayBeSecret(after) {
		return before, after
	}
	a.mask(values, all)
	hide := func(text string) string {
		return sops.Placeholders.ReplaceAllString(a.shared.console.Masked(text), "***")
	}
	if after == nil { // compare a generated ConfigMap with the one that replaces it under another hash
		if i := slices.IndexFunc(all, func(o *manifest.Object) bool { return sameGenerator(o, before) }); i >= 0 {
			before, _ = a.HideDecrypted(all, before, all[i])
			return before, nil
		}
	}
	var states [2]any
	for i, object := range []*manifest.Object{before, after} {
		if object != nil {
			states[i] = object.Object
		}
	}
	states[0], states[1] = hidePair(states[0], states[1], hide)
	var hidden [2]*manifest.Object
	for i, state := range states {
		if content, ok := state.(map[string]any); ok {
			hidden[i] = &manifest.Object{Object: content}
		}
	}
	return hidden[0], hidden[1]
}

// hidePair also hides the text that a secret value replaces: that is the previous password, which no file has any more.
func hidePair(before, after any, hide func(string) string) (any, any) {
	if reflect.TypeOf(before) != reflect.TypeOf(after) {
		return mapStrings(before, hide), mapStrings(after, hide)
	}
	hiddenBefore, hiddenAfter := mapStrings(before, hide), mapStrings(after, hide)
	switch after := after.(type) {
	case string, int64, float64:
		if hiddenAfter != after && before != after {
			return "*** (before)", strings.ReplaceAll(hiddenAfter.(string), "***", "*** (after)")
		}
	case map[string]any:
		hasSecret := false
		for _, child := range after {
			text, _ := child.(string)
			hasSecret = hasSecret || hide(text) != text
		}
		for key, old := range before.(map[string]any) {
			if child, both := after[key]; both {
				hiddenBefore.(map[string]any)[key], hiddenAfter.(map[string]any)[key] = hidePair(old, child, hide)
			} else if _, isText := old.(string); isText && hasSecret { // the key may have been removed from the encrypted file
				hiddenBefore.(map[string]any)[key] = "***"
			}
		}
	case []any:
		for i, old := range before.([]any) {
			if j := counterpart(old, i, after); j >= 0 {
				hiddenBefore.([]any)[i], hiddenAfter.([]any)[j] = hidePair(old, after[j], hide)
			}
		}
	}
	return hiddenBefore, hiddenAfter
}

// counterpart finds an item in another list by its name, or else by its place. It returns -1 for none.
func counterpart(item any, place int, list []any) int {
	nameOf := func(item any) string {
		fields, _ := item.(map[string]any)
		name, _ := fields["name"].(string)
		return name
	}
	if name := nameOf(item); name != "" {
		return slices.IndexFunc(list, func(other any) bool { return nameOf(other) == name })
	}
	if place < len(list) {
		return place
	}
	return -1
}
