// Package preflight finds, ahead of any build, what the cluster lacks for an app. `up` and `doctor` list it all at once.
//
// It writes nothing. What the user may not read, and what the deploy itself may create, is never a certain blocker.
package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

// Certainty says whether a blocker stops a deploy.
type Certainty int

// The certainties.
const (
	Certain Certainty = iota
	// Possible is for what the deploy may create, or does not wait for.
	Possible
	// Unchecked is for what could not be read.
	Unchecked
)

// Blocker is one thing that the cluster lacks.
type Blocker struct {
	// Check is the name of the check in `doctor`.
	Check       string
	Certainty   Certainty
	Detail, Fix string
}

// App is what is to be deployed.
type App struct {
	Session *target.Session
	// Objects are the manifests, and Secrets are those of `secrets:`.
	Objects, Secrets []*manifest.Object
	// Built has the references by which the objects name the images of deploy.yaml.
	Built []string
	// Live has those of the objects that exist. If it is nil, they are read.
	Live manifest.Set
	// Taken, unless it is nil, limits the checks to these objects.
	Taken map[manifest.Key]bool
	Nodes ship.NodeList
	// Thorough also checks what running pods use already. Without it, an app that runs costs no request.
	Thorough bool
	// NoLogin forbids asking the nodes for their images.
	NoLogin bool
}

// checker is one call of Find.
type checker struct {
	App
	// objects are normalized, and declared has them with the Secrets.
	objects  []*manifest.Object
	declared manifest.Set
	// unserved has the objects of kinds that the cluster lacks.
	unserved  manifest.Set
	workloads []workload
	lookups   map[manifest.Key]lookup
	found     []Blocker
}

// Find returns the blockers. Its error is for a cluster that does not answer, or manifests that cannot be read.
func Find(ctx context.Context, app App) ([]Blocker, error) {
	c := &checker{App: app, unserved: manifest.Set{}, lookups: map[manifest.Key]lookup{}}
	if err := c.checkKinds(ctx); err != nil {
		return nil, err
	}
	c.declared = manifest.SetOf(slices.Concat(c.objects, c.Secrets))
	if c.Live == nil {
		var err error
		if c.Live, _, err = c.Session.Objects.ReadPermitted(ctx, manifest.RefsOf(c.objects)); err != nil {
			return nil, err
		}
	}
	c.findWorkloads()
	c.checkNamespaces(ctx)
	c.checkReferences(ctx)
	c.checkStorage(ctx)
	c.checkScheduling()
	c.checkImages(ctx)
	return c.found, ctx.Err()
}

// Refusal lists the blockers in one error, or is nil if none is certain.
func Refusal(blockers []Blocker) error {
	var certain, possible []string
	for _, b := range blockers {
		item := "\n  - " + strings.ReplaceAll(strings.TrimSpace(b.Detail+"\n"+b.Fix), "\n", "\n    ")
		switch b.Certainty {
		case Certain:
			certain = append(certain, item)
		case Possible:
			possible = append(possible, item)
		}
	}
	if len(certain) == 0 {
		return nil
	}
	text := "the app cannot run on this cluster yet, so nothing was built or changed:" + strings.Join(certain, "")
	if len(possible) > 0 {
		text += "\n  these may stop it too:" + strings.Join(possible, "")
	}
	return errors.New(text)
}

// BlockerOf splits an error into its cause and its advice.
func BlockerOf(check string, err error) Blocker {
	cause, advice := ui.SplitAdvice(err)
	return Blocker{Check: check, Detail: cause, Fix: advice}
}

type lookup struct {
	object *manifest.Object
	err    error
}

// get reads an object of version v1 once. known is false if that fails, which it reports as unchecked.
func (c *checker) get(ctx context.Context, check string, key manifest.Key) (object *manifest.Object, known bool) {
	result, asked := c.lookups[key]
	if live := c.Live[key]; live != nil {
		return live, true
	}
	if !asked {
		result.object, result.err = c.Session.Objects.Get(ctx, manifest.Ref{Key: key, Version: "v1"})
		c.lookups[key] = result
		c.noteUnchecked(check, result.err)
	}
	return result.object, result.err == nil
}

func (c *checker) noteUnchecked(check string, err error) {
	if err == nil {
		return
	}
	if b := (Blocker{Check: check, Certainty: Unchecked, Detail: err.Error()}); !slices.Contains(c.found, b) {
		c.found = append(c.found, b)
	}
}

// checkKinds normalizes the objects, and reports each kind that neither the cluster nor a CRD among them defines.
func (c *checker) checkKinds(ctx context.Context) (err error) {
	client, served := c.Session.Objects, slices.Clone(c.Objects)
	for {
		c.objects, err = client.Normalize(ctx, served)
		unknown, ok := errors.AsType[*apply.UnknownKindError](err)
		if !ok {
			break
		}
		var names []string
		served = slices.DeleteFunc(served, func(object *manifest.Object) bool {
			if object.GroupVersionKind() != unknown.GroupVersionKind() {
				return false
			}
			key := manifest.KeyOf(object)
			key.Namespace = cmp.Or(key.Namespace, c.Session.Owner.Namespace)
			c.unserved[key], names = object.DeepCopy(), append(names, c.exclusionOf(key))
			c.unserved[key].SetNamespace(key.Namespace)
			return true
		})
		c.found = append(c.found, c.unknownKind(ctx, unknown.Ref, names))
	}
	slices.SortFunc(c.found, func(a, b Blocker) int { return strings.Compare(a.Detail, b.Detail) })
	return err
}

// exclusionOf is the entry of `exclude` for an object. It has the group if another object would go with it otherwise,
// as a Service does with Knative's of the same name.
func (c *checker) exclusionOf(key manifest.Key) string {
	for _, object := range c.Objects {
		if other := manifest.KeyOf(object); key.Group != "" && other.Group != key.Group && other.String() == key.String() {
			return strings.Replace(key.String(), "/", "."+key.Group+"/", 1)
		}
	}
	return key.String()
}

func (c *checker) unknownKind(ctx context.Context, ref manifest.Ref, names []string) Blocker {
	list := strings.Join(names, ", ")
	b := Blocker{
		Check:  "overlay",
		Detail: fmt.Sprintf("%s: %s in %s: %v", list, ref.Kind, ref.GroupVersionKind().GroupVersion(), kube.ErrUnknownKind),
		Fix:    "check its kind and apiVersion, install its CRD, or leave it out in deploy.yaml: exclude: [" + list + "]",
	}
	if served, err := c.Session.Cluster.AnyVersion(ctx, ref.GroupKind()); err == nil {
		b.Fix = "change its apiVersion to " + served.GroupVersion().String() + ", which the cluster has"
	} else if len(c.Session.App.Config.Hooks.Pre) > 0 {
		b.Fix += "\n" + hookTooLate
	}
	return b
}

const hookTooLate = "if a pre hook creates it, make that a prepare hook: the dry run comes between the two"

// checkNamespaces looks for those that a deploy does not create. A live object shows that its namespace exists.
func (c *checker) checkNamespaces(ctx context.Context) {
	exists := map[string]bool{"": true, c.Session.Owner.Namespace: true}
	for key := range c.Live {
		exists[key.Namespace] = true
	}
	users := map[string][]string{}
	for _, object := range c.objects {
		if key := manifest.KeyOf(object); !exists[key.Namespace] && !plan.IgnoredHook(object) {
			users[key.Namespace] = append(users[key.Namespace], key.String())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(users)) {
		key := keyOf(manifest.Namespace, "", name)
		if c.declared[key] != nil {
			continue
		}
		if live, known := c.get(ctx, "namespaces", key); live != nil || !known {
			continue
		}
		fix := "add a Namespace to the manifests, or create it: " + c.Session.Cluster.Kubectl("", "create namespace "+name)
		if len(c.Session.App.Config.Hooks.Pre) > 0 {
			fix += "\n" + hookTooLate
		}
		detail := fmt.Sprintf("%s does not exist%s", key, neededBy(users[name]))
		c.found = append(c.found, Blocker{Check: "namespaces", Detail: detail, Fix: fix})
	}
}

func keyOf(kind schema.GroupKind, namespace, name string) manifest.Key {
	return manifest.Key{Group: kind.Group, Kind: kind.Kind, Namespace: namespace, Name: name}
}

func neededBy(names []string) string {
	const most = 5
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > most {
		names = append(names[:most], fmt.Sprintf("and %d more", len(names)-most))
	}
	return " (needed by " + strings.Join(names, ", ") + ")"
}
