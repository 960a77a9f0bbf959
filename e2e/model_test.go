package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

var modelServices = [2]string{"api", "web"}

// modelTree is all that varies in the project's files.
type modelTree struct {
	pages    [2]string
	greeting string // in a generated ConfigMap that both services read
	extra    bool   // a ConfigMap that nothing reads
	broken   bool   // api exits at once
	db       string // the whenDeleted policy of a StatefulSet that runs api's image; "" for none
	job      bool   // a Job that runs web's image
	resource string // the name of a custom resource; "" for none
}

type modelRelease struct {
	modelTree
	tags            [2]string
	number          int
	commit, message string
	failed          bool // in its rollout or its post hook
}

// clusterModel is what the guarantees say that a history of commands must lead to.
type clusterModel struct {
	t      *testing.T
	app    *harness.App
	random *rand.Rand

	files           map[string]string // as the sample has them
	tree            modelTree
	commits         []modelTree
	commit, subject string
	releases        []modelRelease    // those that were applied
	recorded        int               // the last release's number
	pageOf          map[string]string // by image
	// drifted is set when a hand edit or a failed pre hook may have left something for the next deploy to correct.
	drifted bool
	claims  map[string]types.UID // every claim that has ever existed
	// keptDB is set if the StatefulSet was last applied with a policy that would delete its claims.
	keptDB bool
}

func TestSoakRandomHistory(t *testing.T) {
	labtest.Soak(t)
	m := newClusterModel(t)
	m.up()
	m.app.KeepRequesting("api")
	m.app.KeepRequesting("web")
	m.app.Kubectl("create", "configmap", "foreign")
	steps := map[string]func(){
		"edit": m.edit, "commit": m.commitAll, "revert": m.revert, "configure": m.configure,
		"up": m.up, "broken-build": m.failBuild, "broken-rollout": m.failRollout, "rollback": m.rollback,
		"add-or-drop": m.addOrDrop, "operator": m.operate, "hand-edit": m.editByHand, "pre-hook": m.failPreHook, "post-hook": m.failPostHook,
	}
	choices := strings.Fields(`edit edit commit commit revert configure configure add-or-drop add-or-drop add-or-drop add-or-drop
		operator hand-edit hand-edit up up up up up broken-build broken-rollout pre-hook post-hook rollback rollback`)
	taken := map[string]int{}
	for i := range numberFromEnv(t, "SHIPIT_STEPS", 70) {
		step := choices[m.random.IntN(len(choices))]
		t.Logf("step %d: %s", i+1, step)
		taken[step]++
		steps[step]()
		m.checkInvariants()
		if t.Failed() {
			return
		}
	}
	m.up()
	m.checkInvariants()
	harness.Equal(t, "another's ConfigMap exists", m.app.Exists("configmap/foreign"), true)
	m.app.NoLeftovers()
	t.Logf("%d releases from %v", m.recorded, taken)
}

func newClusterModel(t *testing.T) *clusterModel {
	app := harness.Sample(t, modelServices[:]...)
	m := &clusterModel{t: t, app: app, random: seededRandom(t), files: map[string]string{}, pageOf: map[string]string{}}
	for _, service := range modelServices {
		app.Graceful(service)
	}
	app.Configure(`keep: 2
hooks: {pre: [{run: 'test "$FAIL" != pre'}], post: [{run: 'test "$FAIL" != post'}]}`)
	m.prepareStorage()
	app.Write("k8s/base/extra.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: extra}}\n")
	for _, name := range []string{harness.Kustomization, "k8s/base/api.yaml"} {
		m.files[name] = app.Read(name)
	}
	m.write(modelTree{pages: [2]string{"a", "a"}, greeting: "a", db: "Retain", job: true, resource: "a"})
	m.commitAll()
	return m
}

func (m *clusterModel) write(tree modelTree) {
	m.tree = tree
	for name, content := range m.files {
		m.app.Write(name, content)
	}
	for i, service := range modelServices {
		m.app.Edit(service, tree.pages[i])
	}
	m.app.Replace(harness.Kustomization, "GREETING=hello", "GREETING="+tree.greeting)
	if tree.extra {
		m.app.Append(harness.Kustomization, "  - extra.yaml")
	}
	m.writeStateful(tree)
	if tree.broken {
		m.app.Container("api", `command: [/bin/busybox, "false"]`)
	}
}

// word has few values, so that earlier content often comes back.
func (m *clusterModel) word() string { return string(rune('a' + m.random.IntN(3))) }

func (m *clusterModel) edit() {
	m.tree.pages[m.random.IntN(2)] = m.word()
	m.write(m.tree)
}

func (m *clusterModel) configure() {
	if m.random.IntN(2) == 0 {
		m.tree.greeting = m.word()
	} else {
		m.tree.extra = !m.tree.extra
	}
	m.write(m.tree)
}

func (m *clusterModel) commitAll() {
	m.commits = append(m.commits, m.tree)
	m.subject = fmt.Sprint("Change ", len(m.commits))
	m.commit = m.app.Commit(m.subject)
}

func (m *clusterModel) revert() {
	m.write(m.commits[max(0, len(m.commits)-2)])
	m.commitAll()
}

func (m *clusterModel) live() (release modelRelease) {
	if len(m.releases) > 0 {
		release = m.releases[len(m.releases)-1]
	}
	return release
}

func (m *clusterModel) failBuild() {
	const dockerfile = "services/web/Dockerfile"
	good, templates := m.app.Read(dockerfile), m.templates()
	m.app.Append(dockerfile, "COPY absent /")
	m.app.Run("up").Exits(1)
	m.app.Write(dockerfile, good)
	harness.Equal(m.t, "revisions", m.templates(), templates)
	harness.Equal(m.t, "releases", m.lastRecorded(), m.recorded)
}

func (m *clusterModel) failRollout() {
	good := m.tree
	m.tree.broken = true
	m.write(m.tree)
	m.up()
	m.write(good)
}

// changePage makes sure that the next deploy has something to do, and so runs its hooks.
func (m *clusterModel) changePage() {
	for m.tree.pages == m.live().pages {
		m.edit()
	}
}

func (m *clusterModel) failPreHook() {
	m.changePage()
	templates := m.templates()
	m.app.With("FAIL=pre").Run("up").Exits(1)
	m.recorded++
	m.drifted = true
	harness.Equal(m.t, "revisions", m.templates(), templates)
	harness.Equal(m.t, "releases", m.lastRecorded(), m.recorded)
}

func (m *clusterModel) failPostHook() {
	m.changePage()
	m.deploy(true)
}

func (m *clusterModel) up() { m.deploy(false) }

func (m *clusterModel) deploy(failPostHook bool) {
	head, live := m.commits[len(m.commits)-1], m.live()
	want := modelRelease{modelTree: m.tree, commit: m.commit, message: m.subject, failed: m.tree.broken || failPostHook}
	for i := range modelServices {
		dirty := m.tree.pages[i] != head.pages[i]
		switch {
		case m.tree.pages[i] == live.pages[i] && (dirty || !strings.Contains(live.tags[i], "dirty")):
			want.tags[i] = live.tags[i]
		case dirty:
			want.tags[i] = m.commit + "-dirty-[0-9a-f]{8}"
		default:
			want.tags[i] = m.commit
		}
	}
	mark := ""
	if m.tree != head {
		mark = " (dirty)"
	}
	m.expect(want, "deploy "+m.commit+mark+": "+m.subject, "up")
}

func (m *clusterModel) rollback() {
	for i := len(m.releases) - 2; i >= 0; i-- {
		if target := m.releases[i]; !target.failed {
			m.expect(target, fmt.Sprintf("rollback to %s (release %d): %s", target.commit, target.number, target.message), "rollback")
			return
		}
	}
	m.app.Run("rollback").Exits(1)
}

type modelRevision struct {
	number int
	cause  string
}

func (m *clusterModel) templates() (revisions [2]modelRevision) {
	for i, service := range modelServices {
		if len(m.releases) > 0 {
			number, causes := deploymentRevision(m.t, m.app, service), m.app.Causes(service)
			revisions[i] = modelRevision{number, causes[len(causes)-1]}
		}
	}
	return revisions
}

func (m *clusterModel) lastRecorded() int {
	history := m.app.Quietly().History()
	return history[len(history)-1].Number
}

// expect runs a command that must make a release live, whose tags are given as patterns.
func (m *clusterModel) expect(want modelRelease, cause, command string) {
	t, app, live := m.t, m.app, m.live()
	revisions := m.templates()
	pods := [2][]string{app.PodIDs("api"), app.PodIDs("web")}
	if want.failed {
		app.With("FAIL=post").Run(command).Exits(1)
	} else {
		app.Run(command).Exits(0)
	}

	for i, service := range modelServices {
		harness.Matches(t, service+"'s tag", app.Tag(service), want.tags[i])
		want.tags[i] = app.Tag(service)
		if page, seen := m.pageOf[app.Image(service)]; seen {
			harness.Equal(t, "the content of "+app.Image(service), want.pages[i], page)
		}
		m.pageOf[app.Image(service)] = want.pages[i]
		if want.tags[i] != live.tags[i] || want.greeting != live.greeting || service == "api" && want.broken != live.broken {
			revisions[i] = modelRevision{revisions[i].number + 1, cause}
		} else if !live.broken {
			harness.Equal(t, service+"'s pods", app.PodIDs(service), pods[i])
		}
		settings := app.Deployment(service).Spec.Template.Spec.Containers[0].EnvFrom[0].ConfigMapRef.Name
		harness.Equal(t, service+"'s greeting", app.ConfigMap(settings).Data["GREETING"], want.greeting)
		if !want.broken {
			harness.Equal(t, service+"'s page", app.Page(service), want.pages[i])
		}
	}
	m.expectStateful(want)
	if !want.failed {
		harness.Equal(t, "the extra ConfigMap exists", app.Exists("configmap/extra"), want.extra)
	}
	if want.modelTree != live.modelTree || want.tags != live.tags || live.failed || (m.drifted && m.lastRecorded() > m.recorded) {
		m.recorded++
		want.number = m.recorded
		m.releases = append(m.releases, want)
	}
	m.drifted = false
	harness.Equal(t, "revisions", m.templates(), revisions)
	harness.Equal(t, "releases", m.lastRecorded(), m.recorded)
}
