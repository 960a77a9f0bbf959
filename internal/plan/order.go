package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// Steps is all that a deploy does once it is recorded. Most deploys only apply their changes and await the app.
func (p Plan) Steps() (steps []Step) {
	restoring, restored, rest := p.restoreSteps()
	steps = append(p.backupSteps(false), restoring...)
	for _, hooks := range p.hookSteps(p.PreHooks(), Pre) {
		var more []Step
		more, rest = rest.preHookSteps(hooks, p.backupSteps(true))
		steps = append(steps, more...)
	}
	if p.HasPreHooks() || p.BacksUp() && restoring == nil {
		steps = append(steps, MarkApplied{rest.Configs, !p.HasPreHooks()})
	}
	now, later := rest.split()
	steps = slices.Concat(steps, rest.applySteps(now), restored)
	early, last := p.PostHooks(), AwaitApp{}
	if p.Facts.Atomic { // A migration for pods that then fail would leave the restored release with a newer schema.
		early = p.due(PostInstall)
		if len(p.unblockSteps(p.due(PostUpgrade), now.Changes, nil)) > 0 {
			last.Advice = "the post-upgrade hooks did not run, because --atomic could not undo them\n" +
				"  if the pods wait for such a hook, deploy without --atomic"
		}
	}
	steps = slices.Concat(steps, p.unblockSteps(early, now.Changes, nil), rest.laterSteps(later), []Step{last})
	for _, hooks := range p.hookSteps(p.PostHooks(), Post) {
		steps = append(steps, p.withStops(hooks)...)
	}
	if p.Prunes() && len(p.leftovers()) > 0 {
		steps = append(steps, PruneLeftovers{})
	}
	return steps
}

// preHookSteps applies and awaits what precedes the hooks, and runs them. It also returns what is then left of the plan.
func (p Plan) preHookSteps(hooks RunHooks, backups []Step) (steps []Step, rest Plan) {
	first, held := p.aheadOf(hooks)
	rest = p.after(first)
	hooks.Held, hooks.Pending = held, map[manifest.Key]bool{}
	for _, c := range rest.Changes {
		hooks.Pending[c.Key] = c.Action != Keep
	}
	for _, c := range p.outdated(first) {
		steps = append(steps, AddKeys{c})
	}
	steps = append(steps, Apply{Changes: first})
	if len(hooks.Own) > 0 { // A new chart goes ahead of deploy.yaml's hooks, and its pods may wait for its own.
		steps = append(steps, p.unblockSteps(p.due(PostInstall), first, hooks.Pending)...)
	}
	advice := "the pre hooks did not run, because they may need this object\n  if they do not, annotate it with " +
		withWorkloads.annotation() + describeHeld(held, "it")
	return slices.Concat(appendAwait(steps, first, advice), backups, rest.withStops(hooks)), rest
}

// HasPreHooks reports whether any hook runs before the apply.
func (p Plan) HasPreHooks() bool { return len(p.PreHooks())+len(p.Facts.Hooks.Running(Pre)) > 0 }

// hookSteps returns the steps of one phase: first the charts' hooks, and then those of deploy.yaml.
func (p Plan) hookSteps(helm []HelmHook, phase string) (steps []RunHooks) {
	if len(helm) > 0 {
		steps = append(steps, helmStep(helm, p.attempt()))
	}
	if own := p.Facts.Hooks.Running(phase); len(own) > 0 {
		steps = append(steps, RunHooks{Phase: phase, Own: own})
	}
	return steps
}

func helmStep(hooks []HelmHook, attempt string) RunHooks {
	var events []string
	for _, h := range hooks {
		events = append(events, string(h.Event))
	}
	slices.Sort(events)
	return RunHooks{Phase: strings.Join(slices.Compact(events), " and "), Helm: hooks, Attempt: attempt}
}

// unblockSteps watches those of the changes that get new pods, and that come from the same chart as one of the hooks.
func (p Plan) unblockSteps(hooks []HelmHook, changes []Change, pending map[manifest.Key]bool) []Step {
	if len(hooks) == 0 {
		return nil
	}
	newPods, step := p.WithNewPods(), Unblock{Hooks: helmStep(hooks, p.attempt())}
	step.Hooks.Pending = pending
	for _, c := range changes {
		sameChart := func(h HelmHook) bool { return h.release == "" || h.release == p.releaseOf(c.Wanted) }
		if c.Awaited() && newPods[c.Key] && slices.ContainsFunc(hooks, sameChart) {
			step.Workloads = append(step.Workloads, c)
		}
	}
	if len(step.Workloads) == 0 {
		return nil
	}
	return []Step{step}
}

func appendAwait(steps []Step, changes []Change, advice string) []Step {
	changes = slices.DeleteFunc(slices.Clone(changes), func(c Change) bool { return !c.Awaited() && !IsCustomResource(c.Key) })
	if len(changes) == 0 {
		return steps
	}
	return append(steps, Await{changes, advice})
}

// outdated lists the live ConfigMaps and Secrets that these workloads read, and that change only after them.
func (p Plan) outdated(first []Change) []Change {
	read := map[manifest.Key][]manifest.ConfigUse{}
	for _, c := range first {
		maps.Copy(read, readsOf(c.Wanted))
	}
	return p.where(func(c Change) bool {
		return read[c.Key] != nil && c.Action == Configure && !slices.Contains(keysOf(first), c.Key)
	})
}

// after returns what is left of the plan once these changes are written. If one is a workload that has read
// a ConfigMap or Secret value which changes only after the hooks, it has to roll a second time.
func (p Plan) after(first []Change) Plan {
	rest, keys := p.WithChanges(slices.Clone(p.Changes)), keysOf(first)
	rest.Configs = maps.Clone(p.Configs)
	for i, c := range p.Changes {
		if slices.Contains(keys, c.Key) {
			rest.Changes[i].Action, rest.Changes[i].Rolls, rest.Changes[i].Again = Keep, nil, true
		}
	}
	for i, c := range p.Changes {
		written := c.Action != Keep && slices.Contains(keys, c.Key)
		if !written || !c.rollsPods() && !c.Is(manifest.Pod) || !rest.readsOldValue(c) {
			continue
		}
		config := rest.Configs[c.ID()]
		config.Stamp = p.nextStamp("", nil, config.Stamp)
		rest.Configs[c.ID()] = config
		c.Wanted, c.Action, c.Rolls, c.Again = c.Wanted.DeepCopy(), Configure, []string{ForConfiguration}, true
		manifest.SetTemplateAnnotation(c.Wanted, manifest.ConfigAnnotation, config.Stamp)
		if c.Is(manifest.Pod) {
			c.Action = Replace
		}
		rest.Changes[i] = c
	}
	return rest
}

func (p Plan) readsOldValue(workload Change) bool {
	reads := readsOf(workload.Wanted)
	for _, c := range p.outdated([]Change{workload}) {
		after := manifest.Data(c.Request(""))
		for key, value := range visible(manifest.Data(c.Live), reads[c.Key]) {
			if now, stated := after[key]; stated && now != value {
				return true
			}
		}
	}
	return false
}

// delayed is a change that cannot be applied with the rest.
type delayed struct {
	change Change
	Obstacle
	// interim is what the object is in the meantime. If it is nil, the object stays as it was.
	interim *manifest.Object
}

// split separates what is applied at once from what has to wait: traffic that must not be switched before its
// workloads are ready, changes that the cluster accepts only after another, the workloads that need one of those,
// and the workloads whose configuration an operator has yet to write.
func (p Plan) split() (now Apply, later []delayed) {
	delays := map[manifest.Key]delayed{}
	for _, c := range p.Changes {
		c.Replaces = p.hostPortHolders(c)
		d := p.delay(c)
		for _, written := range p.rewritten(c) {
			d.Await = append(d.Await, written.For.Key)
		}
		delays[c.Key] = d
	}
	waits := func(key manifest.Key) bool { d := delays[key]; return d.Reason != "" || len(d.Await) > 0 }
	for _, c := range p.Changes {
		d, refs := delays[c.Key], podRefs(c.Wanted)
		if !waits(c.Key) && (c.Action == Keep || !slices.ContainsFunc(refs, waits)) {
			if c.Action != Keep || !c.Again {
				now.Changes = append(now.Changes, d.change)
			}
			continue
		}
		d.After = slices.Concat(d.After, refs)
		later = append(later, d)
		if d.Reason != "" {
			now.Notes = append(now.Notes, fmt.Sprintf("%s is applied %s", c.Key, d.Reason))
		}
		if d.interim != nil {
			c.Wanted, c.Obstacle = d.interim, nil
			now.Changes = append(now.Changes, c)
		}
	}
	return now, later
}

// laterSteps applies the delayed changes in the order of their references. A cycle is broken at its first change.
func (p Plan) laterSteps(queue []delayed) (steps []Step) {
	var ready []manifest.Key
	for len(queue) > 0 {
		var left []manifest.Key
		for _, d := range queue {
			left = append(left, d.change.Key)
		}
		free := func(d delayed) bool { return !overlap(d.After, left) && !overlap(d.Await, left) }
		// What waits for no workload goes first, since a workload may need it.
		next := slices.IndexFunc(queue, func(d delayed) bool { return free(d) && len(d.Await) == 0 })
		if next < 0 {
			next = max(0, slices.IndexFunc(queue, free))
		}
		await := p.where(func(c Change) bool {
			return slices.Contains(queue[next].Await, c.Key) && !slices.Contains(left, c.Key) && !slices.Contains(ready, c.Key)
		})
		ready = append(ready, keysOf(await)...)
		advice := "still waiting for this object, and so not applied: " + join(left) +
			"\n  if it needs one of these to become ready, annotate that with " + withWorkloads.annotation()
		var apply Apply
		var rest []delayed
		for i, d := range queue {
			if i == next || free(d) && slices.Equal(d.Await, queue[next].Await) {
				d.change.Replaces = slices.Concat(d.Remove, d.change.Replaces)
				apply.Changes = append(apply.Changes, d.change)
			} else {
				rest = append(rest, d)
			}
		}
		steps, queue = append(appendAwait(steps, await, advice), p.applySteps(apply)...), rest
	}
	return steps
}

// applySteps puts the deletion of the objects that the changes replace before their write.
func (p Plan) applySteps(apply Apply) (steps []Step) {
	deleted := map[manifest.Ref]bool{}
	for _, c := range apply.Changes {
		for _, old := range manifest.RefsOf(c.Replaces) {
			if !deleted[old] {
				steps, deleted[old] = append(steps, MakeWay{old, c.Key}), true
			}
		}
	}
	return append(steps, p.withReaders(apply))
}

// delay says what a change has to wait for. It has no reason and nothing to await if the change need not wait.
func (p Plan) delay(c Change) delayed {
	d := delayed{change: c}
	if c.Action == Keep || c.Prerequisite {
		return d
	}
	if c.Obstacle != nil {
		d.Obstacle = *c.Obstacle
	}
	switch {
	case c.timing() == afterWorkloads:
		d.Await = keysOf(p.where(func(w Change) bool { return w.Awaited() && w.timing() != afterWorkloads }))
	case c.Is(manifest.Service) && c.Obstacle != nil:
		if c.Live == nil && d.Trial != nil && len(clusterIPs(c.Wanted)) == 0 {
			d.interim = d.Trial // New pods may need the Service's name in order to become ready.
		}
		d.Await = slices.Concat(d.Await, keysOf(p.backends(c.Wanted)))
	case c.timing() == withWorkloads:
	case c.Is(manifest.Service):
		return p.delayService(c)
	case c.Traits().Effect == manifest.RoutesTraffic:
		if services, backends := p.routeWaitsFor(c); len(backends) > 0 {
			d.After, d.Await = slices.Concat(d.After, services), slices.Concat(d.Await, backends)
			d.change.SwitchesTraffic = c.Live != nil && len(p.obsolete()) > 0
			d.Reason = cmp.Or(d.Reason, "after the rollout of "+join(backends))
		}
	}
	return d
}

func (p Plan) delayService(c Change) delayed {
	interim, gap := p.duringRollout(c)
	d := delayed{change: c, interim: interim}
	if interim == nil {
		return d
	}
	backends := p.backends(c.Wanted)
	d.change.SwitchesTraffic = len(p.obsolete()) > 0
	d.Await, d.Reason = keysOf(backends), "after the rollout of "+join(keysOf(backends))
	if gap {
		d.Reason += "; until then the new pods get requests on the old port, which a targetPort that names the container's port would avoid"
	}
	for _, backend := range backends { // A backend may need another Service to be switched before it is ready.
		d.After = append(d.After, p.graph().keysFrom(backend.Wanted, calls)...)
	}
	d.After = slices.DeleteFunc(d.After, func(key manifest.Key) bool { return key == c.Key })
	return d
}

// routeWaitsFor finds the Services of a route, and their workloads if the route has to wait for those.
func (p Plan) routeWaitsFor(route Change) (services, backends []manifest.Key) {
	current := p.Facts.History.Current()
	switch {
	case route.Live == nil && current == nil:
		return nil, nil // A first deploy has no traffic to lose.
	case route.Live == nil:
	case equality.Semantic.DeepEqual(route.Live.Object["spec"], route.After.Object["spec"]):
		return nil, nil // The change switches nothing.
	case slices.ContainsFunc(p.backends(route.Live), losesPort):
		return nil, nil // The route stops working unless it changes together with its Service.
	}
	settled := current != nil && current.Status == release.Healthy
	for _, service := range p.backends(route.Wanted) {
		services = append(services, service.Key)
		for _, c := range p.backends(service.Wanted) {
			if p.needsCertificateOf(c, route) {
				return nil, nil
			}
			if (c.Action != Keep || !settled) && !slices.Contains(backends, c.Key) {
				backends = append(backends, c.Key)
			}
		}
	}
	return services, backends
}

// needsCertificateOf reports whether a workload mounts a Secret that is issued only once the route asks for it.
func (p Plan) needsCertificateOf(workload, route Change) bool {
	isTLS := func(path string) bool { return path == ".tls.secretName" }
	return slices.ContainsFunc(specValues(route.Wanted, isTLS), func(name string) bool {
		key := manifest.SecretRef(route.Namespace, name).Key
		_, declared := p.find(key)
		return !declared && !slices.Contains(specValues(route.Live, isTLS), name) && slices.Contains(podRefs(workload.Wanted), key)
	})
}

// hostPortHolders are the workloads that have left the manifests, and whose pods hold a host port that this one's need.
func (p Plan) hostPortHolders(c Change) []*manifest.Object {
	ours := manifest.Template(c.Wanted)
	if !serves(c.Key) || len(hostPorts(ours)) == 0 {
		return nil
	}
	return slices.DeleteFunc(p.obsolete(), func(old *manifest.Object) bool {
		theirs := manifest.Template(old)
		if !serves(manifest.KeyOf(old)) || !shareHostPort(ours, theirs) {
			return true
		}
		// Pods that are bound to different nodes do not compete for the port.
		for label, value := range ours.Spec.NodeSelector {
			if other, stated := theirs.Spec.NodeSelector[label]; stated && other != value {
				return true
			}
		}
		return ours.Spec.NodeName != "" && theirs.Spec.NodeName != "" && ours.Spec.NodeName != theirs.Spec.NodeName
	})
}

// backends lists the changes to what an object sends traffic to: a route's Services, or a Service's workloads.
func (p Plan) backends(object *manifest.Object) []Change {
	keys := p.graph().keysFrom(object, sendsTo)
	return p.where(func(c Change) bool { return slices.Contains(keys, c.Key) })
}
