package overlay

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"regexp"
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
		return nil, r.refuseFile(err)
	}
	if !bytes.Equal(plain, content) {
		r.files.encrypted[path] = encryptedFile{plain, values}
	}
	return plain, nil
}

// refuseFile remembers why a file cannot be read, since kustomize would bury the error or try the file as a folder.
func (r *render) refuseFile(err error) error {
	if r.fileErr == nil {
		r.fileErr = err
	}
	return err
}

// readEncrypted returns false for a file that is not encrypted, or that kustomize has to report.
func (r *render) readEncrypted(dir, name string) (encryptedFile, bool) {
	if name == "" {
		return encryptedFile{}, false
	}
	if !filepath.IsAbs(name) {
		name = filepath.Join(dir, name)
	}
	l := r.files.locate(name)
	if l.err != nil || l.file == "" {
		return encryptedFile{}, false
	}
	path := l.dir.Join(l.file)
	if content, err := r.files.read(path); err == nil {
		_, _ = r.decrypt(path, content) // refuseFile has the error
	}
	file, ok := r.files.encrypted[path]
	return file, ok
}

// adaptEncrypted leaves out the resources and patches that Options.Decrypt has returned no YAML for.
func (r *render) adaptEncrypted(k *types.Kustomization, dir string) error {
	unknown := func(name string) bool {
		file, ok := r.readEncrypted(dir, name)
		return ok && errors.Is(yaml.NewDecoder(bytes.NewReader(file.Content)).Decode(&yaml.Node{}), io.EOF)
	}
	k.Resources = slices.DeleteFunc(k.Resources, unknown)
	k.Patches = slices.DeleteFunc(k.Patches, func(p types.Patch) bool { return unknown(p.Path) })
	//nolint:staticcheck // deprecated, but kustomizations still have it
	k.PatchesJson6902 = slices.DeleteFunc(k.PatchesJson6902, func(p types.Patch) bool { return unknown(p.Path) })
	unknownMerge := func(p types.PatchStrategicMerge) bool { return unknown(string(p)) }
	k.PatchesStrategicMerge = slices.DeleteFunc(k.PatchesStrategicMerge, unknownMerge) //nolint:staticcheck // likewise
	return r.fileErr
}

var ksopsConfig = regexp.MustCompile(`(?mi)^\s*kind\s*:\s*["']?(ksops(-exec)?|SopsSecretGenerator)["']?\s*$`)

// fileFailure returns an error to report in place of kustomize's: that of a refused file, or advice about ksops.
func (r *render) fileFailure(failure error) error {
	if r.fileErr != nil || failure == nil {
		return r.fileErr
	}
	for _, path := range slices.Sorted(maps.Keys(r.files.content)) {
		if match := ksopsConfig.FindSubmatch(r.files.content[path]); match != nil {
			return fmt.Errorf("%s: the generator %s is a plugin, and shipit runs none: it decrypts SOPS files itself\n"+
				"  remove it from generators, and list its manifests under resources and its other inputs under secretGenerator", path, match[1])
		}
	}
	return nil
}
