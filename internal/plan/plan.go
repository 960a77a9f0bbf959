package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// Facts are all that a plan is made from.
type Facts struct {
	Owner     manifest.Owner
	Formerly  string             // It is the app's earlier name, or "".
	Manifests []*manifest.Object // Their image tags and namespaces are filled in.
	Secrets   []*manifest.Object // These come from `secrets:` in deploy.yaml.
	Images    []release.Image
	Live      manifest.Set // It has the live versions of the wanted and the dropped objects, and the autoscalers.
	History   release.History
	// Nearby is what else is in the cluster, as far as NearbyQuery asks for it.
	Nearby Nearby
	// RetryFailedJobs runs each failed Job and bare Pod again, changed or not: the cause may have been fixed elsewhere.
	RetryFailedJobs bool
	// Restores is set for a rollback: the configuration that the workloads had in the release that it restores.
	Restores map[string]release.Config
	// RunHelmHooks is set for a deploy, and not for a rollback.
	RunHelmHooks bool
	// SkipHelmHooks is --skip-hooks: the Helm hooks do not run, and stay due.
	SkipHelmHooks bool
	// Atomic says that a failure of this deploy is followed by a rollback.
	Atomic bool
	// Hooks are deploy.yaml's. It is nil for a rollback.
	Hooks HookSchedule
	// Protected says whether the environment is protected after this deploy. It is nil for a rollback, which does not change that.
	Protected *bool
	// Taken has the objects that --only takes from the working tree. It is nil for a whole deploy.
	Taken map[manifest.Key]bool
	// Releases says which chart a manifest comes from, as far as that is known.
	Releases manifest.HelmReleases
	// Upgrades says, for each chart that shipit has rendered, whether that was as an upgrade or as an install.
	Upgrades map[string]bool
	Backups  Backups
	// Supervised has the references of the images whose containers `dev` restarts in place. No record has that change
	// to the manifests, so any other deploy undoes it.
	Supervised []string
}

// LiveManifests returns the live object of each manifest that has one.
func (f Facts) LiveManifests() (objects []*manifest.Object) {
	for _, object := range Ordinary(f.Manifests) {
		if live := f.Live[manifest.KeyOf(object)]; live != nil {
			objects = append(objects, live)
		}
	}
	return objects
}

// Plan is what a deploy, or a rollback, is to do. It is never modified: methods return a new one.
type Plan struct {
	Facts   Facts
	Changes []Change
	Configs map[string]release.Config
	// Supersedes is set if no object has to change, but the current release no longer describes the cluster.
	Supersedes bool
	// Warnings name the values in hook annotations that mean nothing to Helm.
	Warnings []string

	// hooks are the Helm hooks, which are not among the changes.
	hooks []HelmHook
	// graph is made on first use, from the wanted objects and those that are known to be live.
	graph func() *graph
}

// New works out the wanted objects. Their changes have no action until a dry run has given them one.
func New(facts Facts) (Plan, error) {
	p := Plan{Facts: facts, Configs: map[string]release.Config{}}
	objects, hooks := splitHooks(facts.Manifests)
	objects = slices.Concat(objects, facts.Secrets)
	wanted := manifest.SetOf(objects)
	scaled := autoscaled(facts, wanted)
	for _, object := range objects {
		c := Change{Ref: manifest.RefOf(object), Wanted: object.DeepCopy(), formerly: facts.Formerly}
		c.Live, c.Autoscaled = facts.Live[c.Key], scaled[c.Key]
		if wanted[c.Key] != object {
			return Plan{}, fmt.Errorf("%s is declared twice\n  keep one: a Secret is either in the manifests or under `secrets:`", c.Key)
		}
		if err := cmp.Or(checkTiming(c), manifest.CheckWait(object), manifest.CheckStop(c.Live)); err != nil {
			return Plan{}, err
		}
		if !c.Shared() {
			if err := checkOwner(facts.Owner, c); err != nil {
				return Plan{}, err
			}
			facts.Owner.Mark(c.Wanted)
		}
		manifest.ForbidPulls(c.Wanted, p.ImportedRefs())
		manifest.Supervise(c.Wanted, facts.Supervised)
		if config := p.configOf(c, wanted, nil); config.Stamp != "" || len(config.Sums) > 0 {
			p.Configs[c.ID()] = config
			manifest.SetTemplateAnnotation(c.Wanted, manifest.ConfigAnnotation, config.Stamp)
		}
		if p.hasRun(c) {
			c.Action = Keep
		}
		c.Retry = facts.RetryFailedJobs && hasFailed(c.Live)
		p.Changes = append(p.Changes, c)
	}
	p, err := p.withHooks(hooks, objects)
	return p.WithNearby(facts.Nearby), err
}

func checkOwner(owner manifest.Owner, c Change) error {
	if c.Live == nil {
		return nil
	}
	if other, owned := manifest.OwnerOf(c.Live.GetLabels()); owned && other != owner {
		return fmt.Errorf("%s belongs to %s\n  %s", c.Key, other, ownerAdvice(c.Key, owner, other))
	}
	if c.Live.GetDeletionTimestamp() != nil {
		return fmt.Errorf("%s is being deleted\n  try again once it is gone", c.Key)
	}
	return nil
}

func ownerAdvice(key manifest.Key, owner, other manifest.Owner) string {
	const twoApps = "`shipit up` and `shipit up %[1]s` count as two apps, and both have this object\n  if they are one, "
	switch {
	case other.App != owner.App:
		return otherAppAdvice(key, owner, other)
	case other.Namespace != owner.Namespace:
		return fmt.Sprintf("this deploy keeps its records in namespace %s, so it counts as another app\n  if it is the same one, set `namespace: %s` in deploy.yaml", owner.Namespace, other.Namespace)
	case other.Environment == "":
		return fmt.Sprintf(twoApps+"set `defaultEnvironment: %[1]s` in deploy.yaml: "+
			"the next `up` moves the app there, with its pods and history", owner.Environment)
	case owner.Environment == "":
		return fmt.Sprintf(twoApps+"run `shipit up %[1]s`, or set `defaultEnvironment: %[1]s` in deploy.yaml", other.Environment)
	}
	return fmt.Sprintf("the environments %s and %s both have this object\n  give each its own namespace, in its overlay or in deploy.yaml", owner.Environment, other.Environment)
}

// otherAppAdvice has no step that stops a pod or deletes a volume.
func otherAppAdvice(key manifest.Key, owner, other manifest.Owner) string {
	kubectl := "kubectl "
	if key.Namespace != "" {
		kubectl += "-n " + key.Namespace + " "
	}
	advice := fmt.Sprintf("if they are two apps, give the object another name; to move it here, run `%slabel %s %s-`, "+
		"and remove it from the manifests of %s", kubectl, key, manifest.AppLabel, other.App)
	if other.Namespace != owner.Namespace || other.Environment != owner.Environment && other.Environment != "" {
		return advice
	}
	return fmt.Sprintf("if %s is this app's earlier name, add `formerly: %[1]s` to deploy.yaml: "+
		"the next `up` takes over its pods, volumes and history\n  %s", other.App, advice)
}

// WithChanges returns the plan with these changes in place of its own.
func (p Plan) WithChanges(changes []Change) Plan {
	p.Changes = changes
	return p
}

// WithPrerequisites returns the plan as it stands once these namespaces and CRDs have been created.
func (p Plan) WithPrerequisites(created manifest.Set) Plan {
	changes := slices.Clone(p.Changes)
	for i, c := range changes {
		if object := created[c.Key]; object != nil {
			changes[i].Action, changes[i].After, changes[i].Prerequisite = Create, object, true
		}
	}
	return p.WithChanges(changes)
}

// Objects returns the newest known version of each change's object, and leaves out those that do not exist yet.
func Objects(changes []Change, written manifest.Set) (objects []*manifest.Object) {
	for _, c := range changes {
		switch {
		case written[c.Key] != nil:
			objects = append(objects, written[c.Key])
		case c.Prerequisite:
			objects = append(objects, c.After)
		case c.Live != nil:
			objects = append(objects, c.Live)
		}
	}
	return objects
}

// hasRun recognises a Job that the current release ran, and that has since deleted itself.
func (p Plan) hasRun(c Change) bool {
	current, entry := p.Facts.History.Current(), entryOf(c)
	if c.Live != nil || entry.Sum == "" || current == nil || current.Status != release.Healthy {
		return false
	}
	return slices.ContainsFunc(c.underEachOwner(), func(object *manifest.Object) bool {
		return slices.Contains(current.Objects, entryOf(Change{Ref: c.Ref, Wanted: object}))
	})
}

// underEachOwner returns the wanted object, also as it was deployed before its app was renamed, or moved to the default
// environment.
func (c Change) underEachOwner() (objects []*manifest.Object) {
	owner, _ := manifest.OwnerOf(c.Wanted.GetLabels())
	for _, earlier := range append(owner.Earlier(c.formerly, true), owner) {
		object := c.Wanted.DeepCopy()
		earlier.Mark(object)
		objects = append(objects, object)
	}
	return objects
}

// entryOf is what a record says of an object. A Job that deletes itself gets a hash, by which hasRun knows it later.
func entryOf(c Change) release.Entry {
	entry := release.Entry{Ref: c.Ref}
	if _, expires, _ := unstructured.NestedFieldNoCopy(c.Wanted.Object, "spec", "ttlSecondsAfterFinished"); expires && c.Is(manifest.Job) {
		entry.Sum = objectHash(c.Wanted)
	}
	return entry
}

// autoscaled finds the workloads that an autoscaler targets, leaving out one that is about to be pruned.
func autoscaled(facts Facts, wanted manifest.Set) map[manifest.Key]bool {
	scalers := slices.Clone(facts.Manifests)
	for key, live := range facts.Live {
		if wanted[key] == nil && !facts.Owner.Owns(live) {
			scalers = append(scalers, live)
		}
	}
	targets := map[manifest.Key]bool{}
	for _, scaler := range scalers {
		// KEDA's ScaledObject has this field too. It copies the app's labels to its HorizontalPodAutoscaler, which the loop above then skips.
		for key := range wanted {
			if manifest.ScalesWorkload(scaler, key) {
				targets[key] = true
			}
		}
	}
	return targets
}

// ImportedRefs are the built images that no registry has.
func (p Plan) ImportedRefs() (refs []string) {
	for _, image := range p.Facts.Images {
		if !image.Pushed {
			refs = append(refs, image.Ref)
		}
	}
	return refs
}

// Idle reports that the current release is healthy and is what is wanted, so that there is nothing to record.
func (p Plan) Idle() bool {
	current := p.Facts.History.Current()
	if current == nil || current.Status != release.Healthy || p.Supersedes || p.hooksChanged(current) || p.hooksOverdue() {
		return false
	}
	if p.dataNeedsRelease() {
		return false
	}
	released := map[manifest.Key]bool{}
	for _, entry := range current.Objects {
		released[entry.Key] = true
	}
	// An object that preceded a failed pre hook is live, but is in no applied release, so it still has to be recorded.
	if slices.ContainsFunc(p.Changes, func(c Change) bool { return c.Action != Keep || !released[c.Key] }) {
		return false
	}
	stated := manifest.SetOf(slices.Concat(p.Facts.Manifests, p.Facts.Secrets))
	return !slices.ContainsFunc(Dropped(p.Facts.History, stated), func(ref manifest.Ref) bool {
		return p.Facts.Live[ref.Key] != nil && p.Facts.Owner.Owns(p.Facts.Live[ref.Key])
	})
}

// Protected reports whether the release is that of a protected environment.
func (p Plan) Protected() bool {
	if p.Facts.Protected != nil {
		return *p.Facts.Protected
	}
	current := p.Facts.History.Current()
	return current != nil && current.Protected
}

// Prunes reports whether the deploy removes what has left the manifests. With --only it does not.
func (p Plan) Prunes() bool { return p.Facts.Taken == nil }

// Sum is a hash of the manifests. They may hold Secrets, so the hash belongs in the record and nowhere else.
func (p Plan) Sum() digest.Digest { return jsonHash(p.Facts.Manifests) }

func jsonHash(value any) digest.Digest {
	text, _ := json.Marshal(value) // Callers pass only strings, bytes and what came from JSON.
	return digest.FromBytes(text)
}

// objectHash differs from jsonHash by a final newline, and records hold hashes of both forms.
func objectHash(object *manifest.Object) string {
	text, _ := object.MarshalJSON() // The object came from JSON.
	return digest.FromBytes(text).Encoded()
}

// Wanted returns the objects as the plan would apply them, without the Helm hooks.
func (p Plan) Wanted() manifest.Set {
	wanted := make(manifest.Set, len(p.Changes))
	for _, c := range p.Changes {
		wanted[c.Key] = c.Wanted
	}
	return wanted
}

// Record describes the plan as the next release.
func (p Plan) Record() *release.Record {
	record := &release.Record{
		Number:       p.Facts.History.Next(),
		Status:       release.Deploying,
		Images:       p.Facts.Images,
		Sum:          p.Sum(),
		Configs:      p.Configs,
		Leftovers:    p.leftovers(),
		HookSums:     p.Facts.Hooks.sums(p.Facts.History),
		HooksSkipped: p.skipsHooks(),
		Protected:    p.Protected(),
		Data:         p.data(),
	}
	for _, h := range p.hooks {
		record.Hooks = append(record.Hooks, p.entryOfHook(h))
	}
	for _, secret := range p.Facts.Secrets {
		record.Secrets = append(record.Secrets, secret.GetName())
	}
	for _, c := range p.Changes {
		record.Objects = append(record.Objects, entryOf(c))
		if template := manifest.Template(c.Wanted); template != nil {
			for _, key := range manifest.Needs(c.Namespace, &template.Spec) {
				if !slices.Contains(record.Needs, key) {
					record.Needs = append(record.Needs, key)
				}
			}
		}
		if c.Action != Keep {
			record.Changes = append(record.Changes, release.Change{Key: c.Key, Action: string(c.Action), Rolls: c.Rolls})
		}
	}
	return record
}
