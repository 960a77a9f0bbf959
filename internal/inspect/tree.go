package inspect

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// treeStatus compares the working tree with the current release.
func treeStatus(ctx context.Context, s *target.Session, current *release.Record, facts plan.Facts) (*TreeStatus, error) {
	defer s.App.Secrets.MaskLocal(ctx, facts.Manifests) // an error may quote what is decrypted here
	tree, err := s.App.ReadTree(ctx)
	if err != nil {
		return nil, err
	}
	state, err := tree.State(ctx)
	if err != nil {
		return nil, err
	}
	status := &TreeStatus{Commit: state.Commit, Dirty: project.IsDirty(state)}
	if status.Images, err = changedImages(ctx, s.App, tree, current); err != nil {
		return nil, err
	}
	if status.Objects, err = changedObjects(ctx, s, tree, facts); err != nil {
		return nil, err
	}
	return status, nil
}

// changedImages names the images whose inputs are not, or not known to be, those of a release.
func changedImages(ctx context.Context, a *target.App, tree *project.Tree, record *release.Record) ([]string, error) {
	builder, err := a.NewBuilder(tree, false)
	if err != nil {
		return nil, err
	}
	defer builder.Close()
	changed := []string{}
	for _, name := range tree.Images {
		image, _ := record.Image(name)
		platforms, err := ship.PlatformsOf(image)
		if err != nil {
			return nil, err
		}
		same, err := builder.HasInputsOf(ctx, name, platforms, image)
		if err != nil {
			return nil, err
		}
		if !same {
			changed = append(changed, name)
		}
	}
	return changed, nil
}

func changedObjects(ctx context.Context, s *target.Session, tree *project.Tree, released plan.Facts) ([]manifest.Key, error) {
	refs := tree.DraftRefs()
	for _, image := range released.Images {
		if _, used := refs[image.Name]; used {
			refs[image.Name] = image.Ref
		}
	}
	objects, err := cmp.Or(tree.Manifests.Repeat, tree.Manifests).Objects(ctx, refs)
	if err == nil {
		objects, err = s.Objects.Normalize(ctx, objects)
	}
	if err != nil {
		return nil, err
	}
	deployed := secrets.Deployed{History: released.History, Live: released.Live}
	objects, err = s.App.Secrets.KeepLive(objects, deployed)
	reencrypted, err := changedCiphertext(err)
	if err != nil {
		return nil, err
	}
	made, _, err := s.App.Secrets.Make(ctx, s.Owner.Namespace, deployed, false)
	more, err := changedCiphertext(err)
	if err != nil {
		return nil, err
	}
	reencrypted = append(reencrypted, more...)
	here, there := manifest.SetOf(append(objects, made...)), manifest.SetOf(slices.Concat(released.Manifests, released.Secrets))
	both := maps.Clone(here)
	maps.Copy(both, there)
	changed := []manifest.Key{}
	for _, key := range slices.SortedFunc(maps.Keys(both), manifest.Compare) {
		differs := manifest.YAML(here[key]) != manifest.YAML(there[key]) || slices.Contains(reencrypted, key)
		if differs && !plan.IgnoredHook(both[key]) {
			changed = append(changed, key)
		}
	}
	return changed, nil
}

// changedCiphertext takes from an error the Secrets whose encrypted files are known to have changed. Any other error stays.
func changedCiphertext(err error) ([]manifest.Key, error) {
	if notDeployed, ok := errors.AsType[*secrets.NotDeployedError](err); ok && !notDeployed.Unknown {
		return notDeployed.Changed, nil
	}
	return nil, err
}
