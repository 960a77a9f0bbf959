package ship

import (
	"context"
	"fmt"
	"maps"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/files/textfile"
	"github.com/shipit-k8s/shipit/internal/project/sops"
)

// decryptSecrets is called only for an image that has to be built, so reusing one needs no key.
func (b *Builder) decryptSecrets(ctx context.Context, secrets map[string]build.Secret) (map[string]build.Secret, error) {
	decrypted := maps.Clone(secrets)
	for id, secret := range secrets {
		content, _ := textfile.ReadBytes(secret.File, textfile.MaxSize) // BuildKit reads a pipe, and reports other errors
		file := sops.Recognize(secret.File, content)
		if file == nil {
			continue
		}
		plain, err := file.Decrypt(ctx)
		if err != nil {
			return nil, fmt.Errorf("the build secret %s: %w", id, err)
		}
		value := string(plain.Content)
		if b.opts.Mask != nil {
			b.opts.Mask(append(plain.Values, value)...)
		}
		decrypted[id] = build.Secret{Value: &value}
	}
	return decrypted, nil
}
