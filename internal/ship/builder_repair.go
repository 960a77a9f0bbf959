package ship

import (
	"context"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Repair implements Source.
func (b *Builder) Repair(ctx context.Context, name string, platforms []ocispec.Platform) error {
	if image, built := b.built.computed()[keyOf(name, platforms)]; built {
		b.built.forget(keyOf(name, platforms))
		if _, err := b.store.Heal(ctx, image.target); err != nil {
			return err
		}
	}
	return b.repairBases(ctx, name, platforms)
}

// repairBases drops the corrupt blobs of the images that an image is built on. Each that is then
// incomplete is built again when it is next needed, and the builder sends what the store lacks.
func (b *Builder) repairBases(ctx context.Context, name string, platforms []ocispec.Platform) error {
	for _, base := range b.tree.Project.Config.Images[name].ImageContexts {
		if err := b.repairBases(ctx, base, platforms); err != nil {
			return err
		}
		if err := b.repairBase(ctx, keyOf(base, platforms)); err != nil {
			return err
		}
	}
	return nil
}

func (b *Builder) repairBase(ctx context.Context, key imageKey) error {
	b.repairing.Lock() // images that share a base fail together
	defer b.repairing.Unlock()
	image, built := b.built.computed()[key]
	if !built {
		return nil
	}
	if _, err := b.store.Heal(ctx, image.target); err != nil {
		return err
	}
	if !b.store.Holds(ctx, image.target) {
		b.repairs.Add(1)
		b.built.forget(key)
	}
	return nil
}
