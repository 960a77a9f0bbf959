package secrets

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
	"github.com/shipit-k8s/shipit/overlay"
)

// LoadOverlay is overlay.LoadWith with this Reader's decryption. If a file's key is missing and its values
// go only into Secrets, those get placeholders, which [App.KeepLive] must replace before they are applied.
func (r Reader) LoadOverlay(ctx context.Context, path string, opts overlay.Options) (*overlay.Overlay, error) {
	var withoutKey table[*sops.File]
	var lineBreaks table[string] // the path of each dotenv value that has a \n
	opts.Decrypt = func(ctx context.Context, path string, content []byte) ([]byte, []string, error) {
		f := sops.Recognize(path, content)
		if f == nil || f.ForOperator() {
			return content, nil, nil
		}
		r.overlayFiles.set(path, f)
		plain, err := r.decrypt(ctx, f)
		if err != nil {
			standIn, err := r.standIn(f, err)
			if err == nil && !r.preview {
				withoutKey.set(path, f)
			}
			return standIn, nil, err
		}
		for _, value := range plain.Values {
			if f.Format == sops.Dotenv && strings.Contains(value, `\n`) {
				lineBreaks.set(value, path)
			}
		}
		return plain.Content, plain.Values, nil
	}
	loaded, err := overlay.LoadWith(ctx, path, opts)
	locked, escaped := withoutKey.all(), lineBreaks.all()
	if len(locked)+len(escaped) == 0 || ctx.Err() != nil {
		return loaded, err
	}
	var objects []*manifest.Object
	if err == nil {
		objects, err = loaded.Objects(ctx, nil)
	}
	for _, path := range withoutKey.keys() { // a placeholder may also be why the render failed
		if !onlyInSecrets(locked[path].Placeholder(), objects) {
			return nil, errors.Join(&sops.NoKeyError{Path: path}, err)
		}
	}
	r.warnOfLineBreaks(escaped, objects)
	return loaded, err
}

// standIn is what kustomize gets for a file that was not decrypted. It returns the failure if nothing can stand in.
func (r Reader) standIn(f *sops.File, failure error) ([]byte, error) {
	content, complete := f.StandIn()
	_, noKey := errors.AsType[*sops.NoKeyError](failure)
	switch previewed := r.tolerates(failure); {
	case previewed && f.Format == sops.Binary: // it may be a manifest, so it becomes a YAML comment
		return append([]byte("# "), content...), nil
	case previewed, noKey && complete && r.overlayFiles != nil:
		return content, nil
	}
	return nil, failure
}

// onlyInSecrets reports whether a placeholder is in the values of some Secret, and nowhere else.
func onlyInSecrets(placeholder string, objects []*manifest.Object) (found bool) {
	for _, object := range objects {
		rest := maps.Clone(object.Object)
		if manifest.KeyOf(object).Is(manifest.Secret) {
			delete(rest, "stringData")
			rest["data"] = slices.Collect(maps.Keys(manifest.Data(object)))
			for _, value := range manifest.Data(object) {
				found = found || strings.Contains(value, placeholder)
			}
		}
		if strings.Contains(fmt.Sprint(rest), placeholder) {
			return false
		}
	}
	return found
}

// warnOfLineBreaks is for a generator's envs: sops writes a line break as \n, which kustomize leaves as it is.
func (r Reader) warnOfLineBreaks(pathOfValue map[string]string, objects []*manifest.Object) {
	for _, object := range objects {
		for _, value := range manifest.Data(object) {
			if path, found := pathOfValue[value]; found {
				r.Warn(filepath.Base(path) + ": a value has \\n, which a generator does not turn into a line break\n" +
					"  for several lines, give the value a file of its own under files")
			}
		}
	}
}

// fileWithoutKey returns the file whose placeholder is in a text, or nil.
func (r Reader) fileWithoutKey(text string) *sops.File {
	if placeholder := sops.Placeholders.FindString(text); placeholder != "" {
		for _, f := range r.overlayFiles.all() {
			if f.Placeholder() == placeholder {
				return f
			}
		}
	}
	return nil
}

// FirstWithoutKey names a file whose values the objects lack, or returns nil.
func (r Reader) FirstWithoutKey(objects []*manifest.Object) *sops.NoKeyError {
	for _, object := range objects {
		for _, value := range manifest.Data(object) {
			if f := r.fileWithoutKey(value); f != nil {
				return &sops.NoKeyError{Path: f.Path}
			}
		}
	}
	return nil
}

// CheckCiphertext refuses a value that sops has encrypted and that nothing will decrypt. A whole SOPS
// file, which a pod can decrypt, gets a warning.
func (r Reader) CheckCiphertext(objects []*manifest.Object) error {
	for _, object := range objects {
		if sops.IsOperatorKind(object.GetKind()) {
			continue
		}
		for _, text := range textsOf(object) {
			if !sops.HasCiphertext(text) {
				continue
			}
			key := manifest.KeyOf(object)
			if sops.Recognize("", []byte(text)) == nil {
				return fmt.Errorf("%s has SOPS ciphertext that cannot be decrypted: its file lacks the data that sops adds\n"+
					"  use the whole encrypted file, with its sops section, as a resource, a patch, a generator's input or a values file", key)
			}
			r.Warn(fmt.Sprintf("%s holds a SOPS file, which stays encrypted", key))
		}
	}
	return nil
}

// textsOf lists every string and number in an object, with its data also decoded from base64.
func textsOf(object *manifest.Object) []string {
	texts := slices.Collect(maps.Values(manifest.Data(object)))
	mapStrings(object.Object, func(text string) string {
		texts = append(texts, text)
		return text
	})
	return texts
}

// mapStrings returns a copy of an object's content in which each string has been replaced. So is a number whose text
// changes, since `vars` and charts make numbers of decrypted values.
func mapStrings(value any, replace func(string) string) any {
	switch value := value.(type) {
	case string:
		return replace(value)
	case int64, float64:
		text := fmt.Sprint(value)
		if replaced := replace(text); replaced != text {
			return replaced
		}
	case map[string]any:
		mapped := make(map[string]any, len(value))
		for key, child := range value {
			mapped[key] = mapStrings(child, replace)
		}
		return mapped
	case []any:
		mapped := make([]any, len(value))
		for i, item := range value {
			mapped[i] = mapStrings(item, replace)
		}
		return mapped
	}
	return value
}
