package target

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/project/sops"
)

// HideDecrypted gives two states of an object, either of which may be nil, without the decrypted
// values that have gone into anything but a Secret's data. all is the app's objects.
func (a *App) HideDecrypted(ctx context.Context, all []*manifest.Object, before, after *manifest.Object) (*manifest.Object, *manifest.Object) {
	values := sops.Values(ctx)
	if len(values) == 0 && !sops.IsPreview(ctx) || manifest.MayBeSecret(before) || manifest.MayBeSecret(after) {
		return before, after
	}
	a.Console.Mask(a.withoutNames(values, all)...)
	hide := func(text string) string { return sops.Placeholders.ReplaceAllString(a.Console.Masked(text), "***") }
	if after == nil { // a generated ConfigMap makes way for one with another hash
		if i := slices.IndexFunc(all, func(o *manifest.Object) bool { return sameGenerator(o, before) }); i >= 0 {
			before, _ = a.HideDecrypted(ctx, all, before, all[i])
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

// sameGenerator reports whether two objects' names differ only by kustomize's hash.
func sameGenerator(a, b *manifest.Object) bool {
	if a == nil || b == nil || a.GetKind() != b.GetKind() || cmp.Or(a.GetNamespace(), b.GetNamespace()) != b.GetNamespace() {
		return false
	}
	first, second := generatedName.FindStringSubmatch(a.GetName()), generatedName.FindStringSubmatch(b.GetName())
	return first != nil && second != nil && first[1] == second[1]
}

// hidePair also hides the text that a secret replaces: that is the last password, which no file has any more.
func hidePair(before, after any, hide func(string) string) (any, any) {
	if reflect.TypeOf(before) != reflect.TypeOf(after) {
		return mapStrings(before, hide), mapStrings(after, hide)
	}
	hiddenBefore, hiddenAfter := mapStrings(before, hide), mapStrings(after, hide)
	switch after := after.(type) {
	case string:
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
			} else if _, isText := old.(string); isText && hasSecret { // it may have left the encrypted file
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
