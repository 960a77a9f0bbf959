package ship

import (
	"context"
	"fmt"
	"maps"

	"github.com/shipit-k8s/shipit/build"
)

// decryptSecrets is called only for an image that has to be built, so reusing one needs no key.
func (b *Builder) decryptSecrets(ctx context.Context, secrets map[string]build.Secret) (map[string]build.Secret, error) {
	decrypted := maps.Clone(secrets)
	for id, secret := range secrets {
		value, err := b.opts.Secrets.BuildSecret(ctx, secret.File)
		if err != nil {
			return nil, fmt.Errorf("the build secret %s: %w", id, err)
		}
		if value != nil {
			decrypted[id] = build.Secret{Value: value}
		}
	}
	return decrypted, nil
}
