package chart

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/render/replay"
)

// State is a release as it was last deployed, with all that its output depends on.
type State struct {
	Revision int           `json:"revision"`
	Inputs   digest.Digest `json:"inputs"`
	APIs     digest.Digest `json:"apis,omitempty"` // "" if the chart does not look at them
	Reads    []Read        `json:"reads,omitempty"`
	// Renewal is when the first of its certificates is due.
	Renewal time.Time `json:"renewal,omitzero"`

	Output string `json:"first,omitempty"`
	// Steady says that an upgrade with the same inputs gives the same objects. Next is its output, if that differs.
	Steady bool   `json:"steady,omitempty"`
	Next   string `json:"next,omitempty"`
	// Objects are what the output became in the cluster.
	Objects []manifest.Key `json:"objects,omitempty"`
	// Generates says that the app's memory of generated values must have this release's.
	Generates bool `json:"generates,omitempty"`
	// Decrypted are the values that SOPS had encrypted, so that a machine without the key can mask them.
	Decrypted []string `json:"decrypted,omitempty"`

	// Replayed is false in version 1 of the format. Its Output has new generated values, and not the deployed
	// ones, if it has a Second. Its Lookups had another form.
	Replayed bool                `json:"replayed,omitempty"`
	Second   string              `json:"second,omitempty"`
	Lookups  map[string]struct{} `json:"lookups,omitempty"`
}

// Deployment is what rendering a release for a cluster depends on.
type Deployment struct {
	Cluster Cluster
	// Defined are the APIs that this deploy's CRDs add, as APIs.Names has them.
	Defined []string
	Pending PendingSecret
	// Locate says what each object of an output becomes in the cluster.
	Locate func(replay.Output) (map[string]replay.Location, error)

	Earlier State
	Memory  replay.Memory
	// Deployed are the objects of the app's last healthy release.
	Deployed   map[manifest.Key]bool
	Regenerate []string
	Now        time.Time
}

// Version is one output of a release, with the Memory to store before it is deployed, and the State to store after.
type Version struct {
	replay.Output
	Memory replay.Memory
	State  State
}

// Rendered is what a deploy may do with a release.
type Rendered struct {
	// Changed is for a deploy that changes anything in the app: an install or an upgrade, as Upgrade says.
	Changed Version
	Upgrade bool
	// Repeat is for a deploy that changes nothing. It is the last deploy's output, if that still holds.
	Repeat Version
	// Blocked says why the release cannot be upgraded, in which case only Repeat can be deployed.
	Blocked error
	// New are the fields that get a generated value which no earlier deploy had.
	New []replay.Place
	// HelmRevision is that of Helm's own release of the same name, or 0.
	HelmRevision int

	view *view
}

// Outdated reports whether the data that the render read from the cluster has changed since.
func (r Rendered) Outdated(ctx context.Context) (bool, error) {
	if r.view == nil {
		return false, nil
	}
	return r.view.changed(ctx)
}

// Render renders the release for a cluster. It writes nothing.
func (r *Release) Render(ctx context.Context, d Deployment) (Rendered, error) {
	reads := &reads{objects: map[manifest.Ref]*manifest.Object{}, lookedUp: map[manifest.Ref]bool{}}
	j := &job{Release: r, Deployment: d}
	j.result.view = &view{cluster: d.Cluster, pending: d.Pending, reads: reads}
	err := j.run(ctx)
	return j.result, r.failure(err)
}

// job is one call of Render.
type job struct {
	*Release
	Deployment
	result Rendered
	// learned is what its renders have added to the Memory.
	learned replay.Memory
}

func (j *job) run(ctx context.Context) (err error) {
	result := &j.result
	if result.HelmRevision, err = j.Cluster.HelmRevision(ctx, j.Namespace, j.Release.Release); err != nil {
		return err
	}
	if !j.isInstalled(ctx) {
		result.Upgrade = result.HelmRevision > 0
		j.Earlier = State{}
		result.Changed, err = j.render(ctx, stage{result.HelmRevision + 1, result.Upgrade}, nil)
		result.Repeat = result.Changed
		return err
	}
	result.Upgrade = true
	repeat, holds, err := j.repeat(ctx)
	if err != nil {
		return err
	}
	result.Repeat, result.Changed = repeat, repeat
	result.Changed.State.Revision++
	switch {
	case holds && j.locked != nil:
		return j.stay(ctx)
	case holds && repeat.State.Steady:
		return nil
	}
	upgraded, err := j.render(ctx, stage{max(j.Earlier.Revision, 1) + 1, true}, nil)
	if err != nil && holds && ctx.Err() == nil {
		result.Blocked = j.failure(err)
		return nil
	}
	result.Changed = upgraded
	// If the upgrade is the one that was foreseen, nothing that the chart reads has changed in a way that matters.
	foreseen := repeat.Text != "" && upgraded.Text == j.Earlier.Next
	if !holds && !foreseen || !j.Earlier.Replayed && upgraded.Text == repeat.Text {
		result.Repeat = upgraded
	}
	return err
}

// isInstalled reports whether the app's last healthy release has any of the chart's objects. A chart that was
// removed, or whose install failed, is installed anew.
func (j *job) isInstalled(ctx context.Context) bool {
	keys := j.Earlier.Objects
	if len(j.Deployed) > 0 && !j.Earlier.Replayed {
		out, err := parse(j.Earlier.Output)
		if j.Earlier.Output == "" {
			out, err = j.Preview(ctx, true)
		}
		if err == nil {
			keys, _, err = j.located(out)
		}
		if err != nil {
			return j.Earlier.Revision > 0
		}
	}
	return slices.ContainsFunc(keys, func(key manifest.Key) bool { return j.Deployed[key] && !key.Shared() })
}

// located returns an output's objects under the keys that they have in the cluster.
func (j *job) located(out replay.Output) ([]manifest.Key, manifest.Set, error) {
	locations, err := j.Locate(out)
	objects := manifest.Set{}
	for _, object := range out.Objects {
		if at, ok := locations[object.ID]; ok {
			placed := object.DeepCopy()
			placed.SetNamespace(at.Namespace)
			placed.SetName(at.Name)
			if at.Is(manifest.Secret) {
				manifest.FoldStringData(placed) // the deploy reports a bad value
			}
			objects[at.Key] = placed
		}
	}
	return slices.SortedFunc(maps.Keys(objects), manifest.Compare), objects, err
}

// repeat returns the last deploy's output, and whether all that it depends on is unchanged.
func (j *job) repeat(ctx context.Context) (last Version, holds bool, err error) {
	earlier := j.Earlier
	if earlier.Inputs != j.inputs && earlier.Revision > 0 {
		return Version{}, false, nil
	}
	if last.Output, err = parse(earlier.Output); err != nil {
		return last, false, err
	}
	if !earlier.Replayed && (earlier.Output == "" || earlier.Second != "" || len(earlier.Lookups) > 0) {
		// What was deployed is not stored, so it is rendered again, for the revision that it had.
		revision := max(earlier.Revision, j.result.HelmRevision, 1)
		j.Earlier.Revision = revision
		last, err = j.render(ctx, stage{revision, revision > 1}, last.Objects)
		j.Earlier = last.State
		return last, err == nil, err
	}
	last.State = earlier
	if earlier.APIs != "" {
		apis, err := j.apis(ctx)
		if err != nil || apis != nil && apis.sum() != earlier.APIs {
			return last, false, err
		}
	}
	keys, _, err := j.located(last.Output)
	due := !earlier.Renewal.IsZero() && j.Now.After(earlier.Renewal)
	_, remembered := j.Memory.Releases[j.ID()]
	forgotten := earlier.Generates && !remembered
	if err != nil || earlier.Replayed && !slices.Equal(keys, earlier.Objects) || due || forgotten {
		return last, false, err
	}
	holds, err = j.result.view.unchanged(ctx, earlier.Reads)
	return last, holds, err
}

// stay is for an unchanged release whose values cannot be decrypted here.
func (j *job) stay(ctx context.Context) (err error) {
	j.secrets.Remember(j.Earlier.Decrypted)
	cause, _, _ := strings.Cut(j.locked.Error(), "\n")
	j.secrets.Warn(fmt.Sprintf("%s: the chart %s has not changed, so it stays as it was deployed", cause, j.Release.Release))
	if next := &j.result.Changed; j.Earlier.Next != "" {
		next.State.Output, next.State.Next = j.Earlier.Next, ""
		if next.Output, err = parse(j.Earlier.Next); err == nil {
			next.State.Objects, _, err = j.located(next.Output)
		}
	}
	return err
}

// apis returns nil for a release that is rendered without the cluster's.
func (j *job) apis(ctx context.Context) (*APIs, error) {
	if j.Offline {
		return nil, nil
	}
	apis, err := j.Cluster.APIs(ctx)
	apis = apis.With(j.Defined)
	return &apis, err
}

// render renders one stage, and then the upgrade that would follow it. That shows whether later deploys need to
// render at all, and gives a machine without the key its first upgrade.
func (j *job) render(ctx context.Context, at stage, previous []replay.Object) (Version, error) {
	apis, err := j.apis(ctx)
	if err != nil {
		return Version{}, err
	}
	last, remembered := j.Memory.Releases[j.ID()]
	known := remembered || j.Earlier.Replayed && !j.Earlier.Generates
	request := replay.Request{Memory: j.Memory, Known: known, Last: last, Previous: previous}
	view := *j.result.view
	result, err := j.replay(ctx, request, at, apis, &view)
	if _, ofHelm := errors.AsType[helmError](err); ofHelm && j.Earlier.Replayed {
		// Many charts refuse an upgrade once their Secret is deleted, and ask for a password that only shipit still has.
		view.deleted = j.lastSecrets()
		result, err = j.replay(ctx, request, at, apis, &view)
	}
	if doubt, ok := errors.AsType[*replay.DoubtError](err); ok {
		// A value that no call can give again may be one that the chart looks up, in a Secret that is gone.
		view.deleted = j.Memory.Secrets(doubt.Doubts)
		if found, failure := j.replay(ctx, request, at, apis, &view); failure == nil && keepsAll(found, doubt, j.Memory) {
			result, err = found, nil
		}
	}
	if view.hidden = j.dueCertificates(result); err == nil && len(view.hidden) > 0 {
		// The chart has looked its own certificate up, and would keep it for ever.
		if renewed, err := j.replay(ctx, request, at, apis, &view); err == nil {
			result = renewed
		}
	}
	if err != nil {
		return Version{}, err
	}
	state := State{Revision: at.revision, Inputs: j.inputs, Output: result.Text, Decrypted: j.decrypted, Replayed: true}
	state.Generates = !result.Memory.IsZero()
	if apis != nil && j.compiled.usesAPIs {
		state.APIs = apis.sum()
	}
	if state.Objects, view.deployed, err = j.located(result.Output); err != nil {
		return Version{}, err
	}
	for _, expiry := range expiries(result.Memory) {
		if expiry.Renewal.After(j.Now) && (state.Renewal.IsZero() || expiry.Renewal.Before(state.Renewal)) {
			state.Renewal = expiry.Renewal
		}
	}
	view.hidden = nil
	request = replay.Request{Memory: j.Memory.With(result.Memory), Known: true, Unchanged: true}
	next, err := j.replay(ctx, request, stage{at.revision + 1, true}, apis, &view)
	if err == nil { // otherwise the upgrade reports it
		same := slices.EqualFunc(next.Objects, result.Objects, func(a, b replay.Object) bool { return reflect.DeepEqual(a.Object, b.Object) })
		state.Steady = same && !j.looksUpOwnStatus(view.deployed)
		if next.Text != result.Text {
			state.Next = next.Text
		}
		// A field that goes with the revision is not meant to last.
		result.Usage.Places = slices.DeleteFunc(result.Usage.Places, func(place replay.Place) bool {
			return !slices.Contains(next.Usage.Places, place)
		})
	}
	if state.Reads, err = j.result.view.readsOf(ctx, view.deployed, result.Memory); err != nil {
		return Version{}, err
	}
	memory := replay.Memory{Draws: next.Memory.Draws}.With(result.Memory)
	if state.Generates || remembered {
		memory.Releases = map[string]replay.Usage{j.ID(): result.Usage}
	}
	j.Memory, j.learned = j.Memory.With(memory), j.learned.With(memory)
	j.result.New = append(j.result.New, result.New...)
	return Version{result.Output, j.learned, state}, ctx.Err()
}

// keepsAll reports whether a render has given each doubted field the text that it last had.
func keepsAll(result replay.Result, doubt *replay.DoubtError, earlier replay.Memory) bool {
	return !slices.ContainsFunc(doubt.Doubts, func(d replay.Doubt) bool {
		return earlier.Text(d.Place) == "" || result.Memory.Text(d.Place) != earlier.Text(d.Place)
	})
}

// lastSecrets returns the release's Secrets as they were last deployed, as far as that can be told.
func (j *job) lastSecrets() manifest.Set {
	last, err := parse(j.Earlier.Output)
	if err != nil {
		return nil
	}
	_, objects, err := j.located(last)
	if err != nil {
		return nil
	}
	maps.DeleteFunc(objects, func(key manifest.Key, _ *manifest.Object) bool { return !key.Is(manifest.Secret) })
	return manifest.SetOf(j.Memory.KeepLive(slices.Collect(maps.Values(objects)), nil))
}

func (j *job) replay(ctx context.Context, req replay.Request, at stage, apis *APIs, view *view) (result replay.Result, err error) {
	lookups := view
	if j.Offline {
		lookups = nil
	}
	if req.Render, err = j.renderer(ctx, at, apis, lookups); err != nil {
		return result, err
	}
	req.Live = func(refs []manifest.Ref) (manifest.Set, error) { return view.live(ctx, refs) }
	req.Release, req.Revision = j.ID(), at.revision
	req.Locate, req.Regenerate, req.Now = j.Locate, j.Regenerate, j.Now
	result, err = replay.Render(req)
	if _, ofHelm := errors.AsType[helmError](err); ofHelm && j.Offline && at.upgrade {
		// Many charts refuse an upgrade in which lookup does not find their password, and here it finds nothing.
		return j.replay(ctx, req, stage{at.revision, false}, apis, view)
	}
	return result, err
}

// looksUpOwnStatus reports whether the chart looks up an object of its own that the cluster adds to, as to a Service.
func (j *job) looksUpOwnStatus(own manifest.Set) bool {
	for ref := range j.result.view.reads.lookedUp {
		if own[ref.Key] != nil && !ref.Is(manifest.Secret, manifest.ConfigMap) {
			return true
		}
	}
	return false
}

// expiries lists the certificates among the generated values. One that the values give is not shipit's to renew.
func expiries(memory replay.Memory) (all []replay.Expiry) {
	for _, draw := range memory.Draws {
		for _, landing := range draw.Landed {
			if !memory.Holds(landing) {
				continue
			}
			all = append(all, replay.Expiries(replay.Copy{Object: landing.Object, Fields: replay.Fields{landing.Field: landing.Text}})...)
		}
	}
	return all
}

// dueCertificates returns all the objects with certificates if one is still due, since the others may depend on it.
func (j *job) dueCertificates(result replay.Result) map[manifest.Key]bool {
	holders, due := map[manifest.Key]bool{}, false
	for _, expiry := range expiries(result.Memory) {
		holders[expiry.Object], due = true, due || j.Now.After(expiry.Renewal)
	}
	if !due {
		return nil
	}
	return holders
}
