package deploy

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func TestMain(m *testing.M) {
	// Seeded, unless the command line says otherwise.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

const modelKeep = 2

var (
	owner      = manifest.Owner{App: "shop", Namespace: "shop"}
	noFault    = fault{killAfter: -1}
	services   = []string{"api", "web"}
	tagPattern = regexp.MustCompile(`^[0-9a-f]{7}(-dirty)?(-[0-9a-f]{8})?$`)
)

// tree is a project's files.
type tree struct {
	source   map[string]int // by service
	settings int            // only api reads them
	extra    bool           // a ConfigMap and a claim that come and go
}

func (t tree) clone() tree { t.source = maps.Clone(t.source); return t }

// world is a repository, and the cluster that the real executor deploys it to.
type world struct {
	working, committed tree
	commits            int
	ignored            int // a git-ignored file in api's context

	cluster *memoryCluster
}

func object(format string, args ...any) *manifest.Object {
	var o manifest.Object
	if err := yaml.Unmarshal(fmt.Appendf(nil, format, args...), &o); err != nil {
		panic(err)
	}
	o.SetNamespace(owner.Namespace)
	return &o
}

func configMap(name string, level int) *manifest.Object {
	return object(`{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}, data: {level: "%d"}}`, name, level)
}

func (w *world) commit() string { return digest.FromString(fmt.Sprint(w.commits)).Encoded()[:40] }

func (w *world) content(service string) digest.Digest {
	ignored := 0
	if service == "api" {
		ignored = w.ignored
	}
	return digest.FromString(fmt.Sprint(service, w.working.source[service], ignored))
}

func (w *world) dirty() bool { return fmt.Sprint(w.working) != fmt.Sprint(w.committed) }

func (w *world) image(t *rapid.T, service string) release.Image {
	image := release.Image{
		Name: service, Dirty: w.working.source[service] != w.committed.source[service],
		Variants: map[string]release.Variant{"linux/amd64": {ID: w.content(service)}},
	}
	running, _ := plan.Running(service, w.cluster.records, w.cluster.live)
	for _, tag := range plan.Tags(image, running, w.commit()[:7]) {
		if has, found := w.cluster.images[service+":"+tag]; plan.Taken(tag, image, w.cluster.records) || (found && has != w.content(service)) {
			continue
		}
		// A tag names its commit, and an unchanged image keeps the running one.
		switch kept := plan.SameContent(image, running) && (image.Dirty || !running.Dirty); {
		case !tagPattern.MatchString(tag):
			t.Fatalf("malformed tag %s", tag)
		case kept && tag != running.Tag:
			t.Fatalf("%s is unchanged, but its tag went from %s to %s", service, running.Tag, tag)
		case !kept && (!strings.HasPrefix(tag, w.commit()[:7]) || plan.IsDirtyTag(tag) != image.Dirty):
			t.Fatalf("tag %s for commit %s, dirty %v", tag, w.commit(), image.Dirty)
		}
		image.Tag, image.Ref, image.Dirty = tag, service+":"+tag, plan.IsDirtyTag(tag)
		w.cluster.images[image.Ref] = w.content(service)
		return image
	}
	t.Fatalf("no tag for %s", service)
	return image
}

func (w *world) render(t *rapid.T) (objects []*manifest.Object, images []release.Image) {
	objects = append(objects, configMap("settings", w.working.settings))
	for _, service := range services {
		image := w.image(t, service)
		reads := map[string]string{"api": "envFrom: [{configMapRef: {name: settings}}]"}[service]
		deployment := object(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s},
  spec: {template: {spec: {containers: [{name: app, image: %q, %s}]}}}}`, service, image.Ref, reads)
		objects, images = append(objects, deployment), append(images, image)
	}
	if w.working.extra {
		objects = append(objects, configMap("extra", 0), object("{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}}"))
	}
	return objects, images
}

// execute runs the real executor on a plan whose dry run is the request itself.
func (w *world) execute(t *rapid.T, objects []*manifest.Object, images []release.Image, opts applyOptions, hooks plan.HookSchedule, f fault) (outcome, error) {
	p, err := plan.New(plan.Facts{Owner: owner, Manifests: objects, Images: images, Live: maps.Clone(w.cluster.live), History: w.cluster.records.Clone(), Hooks: hooks})
	if err != nil {
		t.Fatal(err)
	}
	var changes []plan.Change
	for _, c := range p.Changes {
		changes = append(changes, c.WithDryRun(c.Request("")))
	}
	p = p.WithChanges(changes)
	before, _ := json.Marshal([]any{p.Changes, p.Configs, p.Facts.History})

	opts.keep, opts.cause = modelKeep, fmt.Sprint("release ", len(w.cluster.records)+1)
	c := &connection{t: t, cluster: w.cluster, fault: f}
	done, err := executor{
		opts: opts, objects: c, records: c, rollouts: c, hooks: c, pruner: c, storage: c,
		console: ui.New(io.Discard, ui.Options{}), command: strings.Clone, clock: newClock(time.Now()),
	}.execute(context.Background(), p)
	if after, _ := json.Marshal([]any{p.Changes, p.Configs, p.Facts.History}); !bytes.Equal(before, after) {
		t.Fatalf("the plan was modified:\n%s\n%s", before, after)
	}
	if err != nil && f == noFault {
		t.Fatal(err)
	}
	return done, err
}

func (w *world) up(t *rapid.T, f fault) {
	opts, hooks := applyOptions{origin: release.Origin{Dirty: w.dirty()}}, plan.HookSchedule{{Phase: plan.Post}}
	if f.at == "pre" || rapid.Bool().Draw(t, "pre hook") {
		hooks = append(hooks, plan.ScheduledHook{Phase: plan.Pre})
	}
	objects, images := w.render(t)
	revisions, ran := maps.Clone(w.cluster.revisions), maps.Clone(w.cluster.running)
	settled := w.cluster.records.Current() != nil && w.cluster.records.Current().Status == release.Healthy
	if _, err := w.execute(t, objects, images, opts, hooks, f); err != nil {
		if f.at == "pre" && !maps.Equal(ran, w.cluster.running) {
			t.Fatalf("a failed pre hook changed the pods from %v to %v", ran, w.cluster.running)
		}
		return
	}
	for i, service := range services {
		want := pods{ref: images[i].Ref, image: w.content(service)}
		if service == "api" {
			want.settings = fmt.Sprint(w.working.settings)
		}
		if w.cluster.running[service] != want {
			t.Fatalf("%s runs %v, not %v", service, w.cluster.running[service], want)
		}
		// One revision at most, and none for a workload that has not changed.
		made := len(w.cluster.revisions[service]) - len(revisions[service])
		if same := settled && ran[service] == want; made > 1 || (same && made > 0) {
			t.Fatalf("%s got %d revisions; unchanged: %v", service, made, same)
		}
	}
	if f != noFault {
		return
	}
	if exists := w.cluster.live[manifest.KeyOf(configMap("extra", 0))] != nil; exists != w.working.extra {
		t.Fatalf("configmap/extra is wanted: %v, but the cluster disagrees", w.working.extra)
	}
	objects, images = w.render(t)
	if done, _ := w.execute(t, objects, images, opts, hooks, noFault); done.changed {
		t.Fatalf("a repeat recorded %+v", done.record.Changes)
	}
}

// rollBack checks that a kept release can be restored whole.
func (w *world) rollBack(t *rapid.T) {
	targets := slices.DeleteFunc(w.cluster.records.Clone(), func(r *release.Record) bool { return r.Parts == 0 || !r.Applied })
	if len(targets) == 0 {
		t.Skip("no release")
	}
	target := targets[rapid.IntRange(0, len(targets)-1).Draw(t, "target")]
	objects := w.cluster.manifests[target.Number]
	for _, image := range target.Images { // as ship does, from the local store
		w.cluster.images[image.Ref] = image.Variants["linux/amd64"].ID
	}
	_, _ = w.execute(t, objects, target.Images, applyOptions{origin: target.Origin, rollbackOf: target.Number}, nil, noFault)
	for _, image := range target.Images {
		want := pods{ref: image.Ref, image: image.Variants["linux/amd64"].ID}
		if image.Name == "api" {
			want.settings = manifest.Data(objects[0])["level"]
		}
		if w.cluster.running[image.Name] != want {
			t.Fatalf("after the rollback %s runs %v, not %v", image.Name, w.cluster.running[image.Name], want)
		}
	}
}

func (w *world) checkInvariants(t *rapid.T) {
	history := w.cluster.records
	clean := history.Newest(func(r *release.Record) bool { return r.Status == release.Healthy && !r.Dirty })
	if clean != nil && clean.Parts == 0 {
		t.Fatalf("release %d, the last healthy clean one, is not kept", clean.Number)
	}
	if kept := plan.Kept(history, modelKeep); len(kept) > 2*modelKeep+3 {
		t.Fatalf("%d releases are kept", len(kept))
	}
	for service, pods := range w.cluster.running {
		if w.cluster.images[pods.ref] != pods.image {
			t.Fatalf("%s runs %s, which the nodes no longer have", service, pods.ref)
		}
	}
}

func TestRandomHistoriesKeepTheGuarantees(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := &world{working: tree{source: map[string]int{"api": 0, "web": 0}}, cluster: &memoryCluster{
			live: manifest.Set{}, manifests: map[int][]*manifest.Object{},
			images: map[string]digest.Digest{}, revisions: map[string][]revision{}, running: map[string]pods{},
		}}
		w.committed = w.working.clone()
		few := rapid.IntRange(0, 2) // so that old states come back
		t.Repeat(map[string]func(*rapid.T){
			"edit": func(t *rapid.T) {
				w.working.source[rapid.SampledFrom(services).Draw(t, "service")] = few.Draw(t, "source")
			},
			"ignored": func(t *rapid.T) { w.ignored = few.Draw(t, "ignored") },
			"configure": func(t *rapid.T) {
				w.working.settings, w.working.extra = few.Draw(t, "level"), rapid.Bool().Draw(t, "extra")
			},
			"commit": func(*rapid.T) { w.committed, w.commits = w.working.clone(), w.commits+1 },
			"revert": func(*rapid.T) { w.working = w.committed.clone() },
			"up":     func(t *rapid.T) { w.up(t, noFault) },
			"failed up": func(t *rapid.T) {
				w.up(t, fault{at: rapid.SampledFrom([]string{"pre", "rollout", "post"}).Draw(t, "phase"), killAfter: -1})
			},
			"killed up": func(t *rapid.T) { w.up(t, fault{killAfter: rapid.IntRange(0, 10).Draw(t, "writes")}) },
			"rollback":  w.rollBack,
			"":          w.checkInvariants,
		})
	})
}
