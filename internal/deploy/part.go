package deploy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
)

// selection is what one deploy takes from the working tree: all of it, or with --only a part.
type selection struct {
	tree    *project.Tree
	session *target.Session
	part    *plan.Part // nil for all of it
}

// newSelection reads the current release if there are names. It is given the draft of the whole working tree.
func newSelection(ctx context.Context, s *target.Session, tree *project.Tree, draft []*manifest.Object, names []string) (selection, error) {
	sel := selection{tree: tree, session: s}
	if len(names) == 0 {
		return sel, nil
	}
	history, err := s.Records.History(ctx)
	if err != nil {
		return sel, err
	}
	base := history.Current()
	if base == nil {
		return sel, fmt.Errorf("--only keeps the rest of the current release, and %s has none\n  deploy all of it once: %s", s.Owner, s.App.Options.Command("up"))
	}
	recorded, err := s.Records.Manifests(ctx, base)
	if err == nil {
		recorded, err = withLiveGenerated(ctx, s, tree, history, recorded)
	}
	if err == nil {
		draft, err = s.Objects.Normalize(ctx, draft)
	}
	if err != nil {
		return sel, err
	}
	if sel.part, err = plan.SelectPart(names, draft, tree.DraftRefs(), base, recorded); err != nil {
		return sel, target.Usage(err)
	}
	return sel, nil
}

// images are those that come from the working tree.
func (s selection) images() []string {
	if s.part == nil {
		return s.tree.Images
	}
	return s.part.Images
}

// buildTree is the working tree with only those images.
func (s selection) buildTree() *project.Tree {
	tree := *s.tree
	tree.Images = s.images()
	return &tree
}

// kept are the images that stay as the current release has them.
func (s selection) kept() []release.Image {
	if s.part == nil {
		return nil
	}
	return s.part.Kept
}

// draftRefs has every image of the release, with a placeholder for each tag that is not known yet.
func (s selection) draftRefs() map[string]string {
	refs, draft := ship.Refs(s.kept()), s.tree.DraftRefs()
	for _, name := range s.images() {
		refs[name] = draft[name]
	}
	return refs
}

// render gives the release's manifests, normalized.
func (s selection) render(ctx context.Context, refs map[string]string) (plan.Merged, error) {
	all := s.tree.DraftRefs()
	for name := range all {
		if ref, known := refs[name]; known {
			all[name] = ref
		}
	}
	objects, err := s.tree.Manifests.Objects(ctx, all)
	if err == nil {
		objects, err = s.session.Objects.Normalize(ctx, objects)
	}
	if err != nil || s.part == nil {
		return plan.Merged{Manifests: objects}, err
	}
	merged := s.part.Merge(objects, all)
	return merged, s.checkInstalled(merged.Manifests)
}

// checkInstalled refuses a part whose release would have objects of a chart that is not installed yet. That chart
// would count as installed from then on, and its install hooks would never run.
func (s selection) checkInstalled(objects []*manifest.Object) error {
	releases := s.tree.Manifests.Releases()
	for _, object := range objects {
		name := releases.Of(object)
		if name != "" && !s.tree.Manifests.Charts.Upgrades[name] && !manifest.KeyOf(object).Shared() {
			return fmt.Errorf("--only cannot install the chart %s, to which %s belongs\n  deploy the whole app once: %s",
				name, manifest.KeyOf(object), s.session.App.Options.Command("up"))
		}
	}
	return nil
}

// placed gives the objects by which the nodes of each image are found, and the references in them.
func (s selection) placed(draft []*manifest.Object) ([]*manifest.Object, map[string]string) {
	refs := s.draftRefs()
	if s.part == nil {
		return draft, refs
	}
	for _, image := range s.kept() {
		if image.Pushed {
			delete(refs, image.Name)
		}
	}
	return s.part.WithImages(draft, refs), refs
}

// checkBase confirms, under the lock, that the rest is still the current release's.
func (s selection) checkBase(history release.History) error {
	if s.part == nil {
		return nil
	}
	if now, base := history.Current(), s.part.Base(); now == nil || now.Number != base.Number || !now.Started.Equal(base.Started) {
		return errBaseReplaced
	}
	return nil
}

// secretNames are the Secrets of `secrets:` that the release may have.
func (s selection) secretNames() []string {
	names := s.session.App.Secrets.Names()
	if s.part != nil {
		names = append(names, s.part.Base().Secrets...)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// secrets makes the Secrets of `secrets:`. Those that a part does not read keep their live values.
func (s selection) secrets(ctx context.Context, deployed secrets.Deployed, taken map[manifest.Key]bool) ([]*manifest.Object, []secrets.Kept, error) {
	deployed.Kubectl, deployed.Taken = s.session.Cluster.KubectlPrefix(), taken
	local, kept, err := s.session.App.Secrets.Make(ctx, s.session.Owner.Namespace, deployed, true)
	if err != nil || s.part == nil {
		return local, kept, err
	}
	released, _ := secrets.FromLive(s.session.Owner.Namespace, s.part.Base().Secrets, deployed.Live)
	merged := manifest.SetOf(released)
	for key, secret := range manifest.SetOf(local) {
		if taken[key] || merged[key] == nil && slices.Contains(s.part.Base().Secrets, key.Name) {
			merged[key] = secret
		}
	}
	return slices.SortedFunc(maps.Values(merged), func(a, b *manifest.Object) int { return manifest.Compare(manifest.KeyOf(a), manifest.KeyOf(b)) }), kept, nil
}

// checkShared refuses a part that would change what the rest uses.
func (s selection) checkShared(facts plan.Facts) error {
	if s.part == nil {
		return nil
	}
	return s.part.CheckShared(facts)
}

// noteLeftOut names what a part does not deploy, given the manifests with edits.
func (s selection) noteLeftOut(ctx context.Context, edited []manifest.Key, facts plan.Facts) error {
	if s.part == nil {
		return nil
	}
	a := s.session.App
	local, _, err := a.Secrets.Make(ctx, s.session.Owner.Namespace, secrets.Deployed{History: facts.History, Live: facts.Live}, true)
	if encrypted, ok := errors.AsType[*secrets.NotDeployedError](err); ok { // the part's own Secrets have passed
		edited, err = slices.Concat(edited, encrypted.Changed), nil
	}
	deployed := manifest.SetOf(facts.Secrets)
	for _, secret := range local {
		if key := manifest.KeyOf(secret); !maps.Equal(manifest.Data(secret), manifest.Data(deployed[key])) {
			edited = append(slices.Clip(edited), key)
		}
	}
	if kept := ship.Refs(s.kept()); len(kept) > 0 {
		a.Console.Note("--only does not look at the source of " + strings.Join(slices.Sorted(maps.Keys(kept)), ", "))
	}
	if len(edited) > 0 {
		a.Console.Note("--only leaves out the edits to " + listKeys(edited))
	}
	return err
}

func listKeys(keys []manifest.Key) string {
	const shown = 5
	if len(keys) > shown {
		return fmt.Sprintf("%s and %d more", listRefs(keys[:shown]), len(keys)-shown)
	}
	return listRefs(keys)
}
