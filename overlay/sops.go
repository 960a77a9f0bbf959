package overlay

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"

	"go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/api/types"

	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// encryptedFile is what kustomize is given in place of an encrypted file.
type encryptedFile struct {
	Content []byte
	Values  []string // those that were encrypted
}

// decryptWithSOPS is the default of Options.Decrypt.
func decryptWithSOPS(ctx context.Context, path string, content []byte) ([]byte, []string, error) {
	f := sops.Recognize(path, content)
	if f == nil || f.ForOperator() {
		return content, nil, nil
	}
	plain, err := f.Decrypt(ctx)
	return plain.Content, plain.Values, err
}

// decrypt returns the content that kustomize is to see.
func (r *render) decrypt(path string, content []byte) ([]byte, error) {
	if known, ok := r.files.encrypted[path]; ok {
		return known.Content, nil
	}
	decrypt := r.opts.Decrypt
	if decrypt == nil {
		decrypt = decryptWithSOPS
	}
	plain, values, err := decrypt(r.ctx, path, content)
	if err != nil {
		return nil, r.refuse(err)
	}
	if !bytes.Equal(plain, content) {
		r.files.encrypted[path] = encryptedFile{plain, values}
	}
	return plain, nil
}

// decryptsToNothing reports whether a file is encrypted, and Options.Decrypt has returned no YAML for it.
func (r *render) decryptsToNothing(path string) bool {
	l := r.files.locate(path)
	if l.err != nil || l.file == "" {
		return false // kustomize reports a missing file
	}
	if content, err := r.files.read(l.path()); err == nil {
		_, _ = r.decrypt(l.path(), content) // a failure is kept in r.refusal
	}
	file, encrypted := r.files.encrypted[l.path()]
	return encrypted && errors.Is(yaml.NewDecoder(bytes.NewReader(file.Content)).Decode(&yaml.Node{}), io.EOF)
}

// adaptEncrypted leaves out the resources and patches that decrypt to nothing.
func (r *render) adaptEncrypted(k *types.Kustomization, dir string) error {
	unknown := func(name string) bool { return r.decryptsToNothing(absoluteIn(dir, name)) }
	k.Resources = slices.DeleteFunc(k.Resources, unknown)
	k.Patches = slices.DeleteFunc(k.Patches, func(p types.Patch) bool { return unknown(p.Path) })
	//nolint:staticcheck // deprecated, but kustomizations still have it
	k.PatchesJson6902 = slices.DeleteFunc(k.PatchesJson6902, func(p types.Patch) bool { return unknown(p.Path) })
	unknownMerge := func(p types.PatchStrategicMerge) bool { return unknown(string(p)) }
	k.PatchesStrategicMerge = slices.DeleteFunc(k.PatchesStrategicMerge, unknownMerge) //nolint:staticcheck // likewise
	return r.refusal
}
