// Package chartstore keeps, in Secrets beside an app's records, what its charts rendered and generated.
package chartstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/render/chart"
	"github.com/shipit-k8s/shipit/internal/render/replay"
)

// Store is the charts' Secrets of one app.
type Store struct {
	Client corev1client.SecretsGetter
	Owner  manifest.Owner
	// IsDefault says that the owner's environment is the default one. It then inherits the generated values that
	// the app had with no environment, as it inherits the volumes that they open.
	IsDefault bool
}

// Stored is what a Store holds.
type Stored struct {
	// States are the releases as they were last deployed, by their IDs.
	States map[string]chart.State
	Memory replay.Memory
	// Damaged is set if the generated values cannot be read.
	Damaged *DamagedError

	// statesDamaged loses nothing that cannot be rendered again, but calls for a new Secret.
	statesDamaged bool
	inherited     bool
}

// Read returns an empty Stored for an app that has no charts.
func (s Store) Read(ctx context.Context) (stored Stored, err error) {
	var former replay.Memory
	var group errgroup.Group
	group.Go(func() error {
		_, err := s.read(ctx, manifest.RendersRole, func(int) any { return &stored.States })
		if _, damaged := errors.AsType[*DamagedError](err); damaged {
			stored.States, stored.statesDamaged = nil, true
			return nil
		}
		return err
	})
	var formerDamaged *DamagedError
	group.Go(func() (err error) {
		stored.Memory, stored.Damaged, err = s.readMemory(ctx)
		return err
	})
	if s.IsDefault && s.Owner.Environment != "" {
		group.Go(func() (err error) {
			former, formerDamaged, err = s.withoutEnvironment().readMemory(ctx)
			return err
		})
	}
	err = group.Wait()
	if stored.Memory.IsZero() && stored.Damaged == nil {
		stored.Memory, stored.Damaged, stored.inherited = former, formerDamaged, !former.IsZero()
	}
	return stored, err
}

func (s Store) withoutEnvironment() Store {
	s.Owner.Environment = ""
	return s
}

func (s Store) readMemory(ctx context.Context) (memory replay.Memory, _ *DamagedError, err error) {
	var objects []*manifest.Object
	version, err := s.read(ctx, manifest.GeneratedRole, func(version int) any {
		if version == 1 {
			return &objects
		}
		return &memory
	})
	if damaged, ok := errors.AsType[*DamagedError](err); ok {
		return replay.Memory{}, damaged, nil
	}
	if version == 1 {
		memory = replay.CopiesOf(objects)
	}
	return memory, nil, err
}

// Equal reports whether two reads have found the same.
func (s Stored) Equal(other Stored) bool { return reflect.DeepEqual(s, other) }

// SaveMemory stores the generated values, if they differ from those that were read.
func (s Store) SaveMemory(ctx context.Context, read Stored, memory replay.Memory) error {
	if sameJSON(memory, read.Memory) && !read.inherited && read.Damaged == nil {
		return nil
	}
	if err := s.write(ctx, manifest.GeneratedRole, memory); err != nil {
		return fmt.Errorf("storing the values that the charts have generated: %w", err)
	}
	if !read.inherited {
		return nil
	}
	// An app that still runs with no environment keeps its own.
	former := s.withoutEnvironment()
	if version, err := former.read(ctx, manifest.RendersRole, func(int) any { return new(any) }); version > 0 || err != nil {
		return nil
	}
	return former.remove(ctx, manifest.GeneratedRole, nil)
}

// SaveStates stores the releases that have been deployed, if they differ from those that were read.
func (s Store) SaveStates(ctx context.Context, read Stored, states map[string]chart.State) error {
	if maps.EqualFunc(states, read.States, func(a, b chart.State) bool { return sameJSON(a, b) }) && !read.statesDamaged {
		return nil
	}
	return s.write(ctx, manifest.RendersRole, states)
}

// Preserve stores the generated values as they are in objects that are about to be deleted, since those are the
// values that open the volumes. If the store is damaged or gone, it keeps all that the objects hold.
func (s Store) Preserve(ctx context.Context, live manifest.Set) error {
	stored, err := s.Read(ctx)
	if err != nil {
		return err
	}
	generates := stored.statesDamaged
	for _, state := range stored.States {
		generates = generates || state.Generates || state.Second != ""
	}
	memory := stored.Memory.Refreshed(live)
	if stored.Damaged != nil || stored.Memory.IsZero() && generates {
		memory = replay.CopiesOf(slices.DeleteFunc(slices.Collect(maps.Values(live)), func(object *manifest.Object) bool {
			return object == nil || object.GetLabels()[manifest.RoleLabel] != ""
		}))
	}
	if memory.IsZero() {
		return nil
	}
	return s.SaveMemory(ctx, stored, memory)
}

// Memory reads only the owner's generated values. It is empty if they are damaged or may not be read.
func (s Store) Memory(ctx context.Context) (replay.Memory, error) {
	memory, _, err := s.readMemory(ctx)
	if apierrors.IsForbidden(err) {
		return replay.Memory{}, nil
	}
	return memory, err
}
