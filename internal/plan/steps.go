package plan

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// Step is a part of an apply: wait for Await, delete Remove, and then write Changes.
type Step struct {
	Await   []Change
	Remove  []manifest.Ref
	Changes []Change
	// Notes tell the user what comes out of the usual order, and why.
	Notes []string
	// Later are the changes that are left if the wait fails.
	Later []manifest.Key
}

// NotReady adds to the failure of the step's wait what has been left as it was.
func (s Step) NotReady(err error) error {
	return fmt.Errorf("%w\n\n  still waiting for this object, and so not applied: %s\n  if it needs one of these to become ready, annotate that with %s",
		err, join(s.Later), withWorkloads.annotation())
}

// delayed is a change that cannot be applied with the rest.
type delayed struct {
	change Change
	Obstacle
	// interim is what the object is in the meantime, if not as it was.
	interim *manifest.Object
}

// Steps orders the changes. Most deploys have one step. There are more where traffic must not be
// switched before its workloads are ready, and where the cluster accepts a change only after another.
func (p Plan) Steps() []Step {
	var first Step
	var queue []delayed
	for _, c := range p.Changes {
		if d, ok := p.delay(c); ok {
			d.After = slices.Concat(d.After, podRefs(c.Wanted))
			queue = append(queue, d)
		}
	}
	queue = append(queue, p.dependents(queue)...)
	for _, c := range p.Changes {
		i := slices.IndexFunc(queue, func(d delayed) bool { return d.change.Key == c.Key })
		if i < 0 {
			first.add(c, p.hostPortHolders(c))
			continue
		}
		if d := queue[i]; d.Reason != "" {
			first.Notes = append(first.Notes, fmt.Sprintf("%s is applied %s", c.Key, d.Reason))
		}
		if queue[i].interim != nil {
			c.Wanted, c.Obstacle, c.SwitchesTraffic = queue[i].interim, nil, false
			first.add(c, nil)
		}
	}
	steps := []Step{first}
	for len(queue) > 0 {
		var step Step
		step, queue = p.nextStep(queue)
		steps = append(steps, step)
	}
	return steps
}

func (s *Step) add(c Change, replaces []*manifest.Object) {
	c.Replaces = replaces
	s.Changes = append(s.Changes, c)
	for _, old := range replaces {
		if ref := manifest.RefOf(old); !slices.Contains(s.Remove, ref) {
			s.Remove = append(s.Remove, ref)
			s.Notes = append(s.Notes, fmt.Sprintf("%s has left the manifests and is in the way of %s, so it is deleted first", ref.Key, c.Key))
		}
	}
}

// nextStep takes from the queue the changes that depend on no other in it, and wait for the same workloads.
func (p Plan) nextStep(queue []delayed) (step Step, rest []delayed) {
	for _, d := range queue {
		step.Later = append(step.Later, d.change.Key)
	}
	free := func(d delayed) bool { return !overlap(d.After, step.Later) && !overlap(d.Await, step.Later) }
	// What waits for no workload goes first, since a workload may need it. A cycle is broken at its first change.
	next := slices.IndexFunc(queue, func(d delayed) bool { return free(d) && len(d.Await) == 0 })
	if next < 0 {
		next = max(0, slices.IndexFunc(queue, free))
	}
	await := queue[next].Await
	step.Await = p.where(func(c Change) bool { return slices.Contains(await, c.Key) && !slices.Contains(step.Later, c.Key) })
	for i, d := range queue {
		if i == next || (free(d) && slices.Equal(d.Await, await)) {
			step.add(d.change, slices.Concat(d.Remove, p.hostPortHolders(d.change)))
		} else {
			rest = append(rest, d)
		}
	}
	return step, rest
}

func (p Plan) delay(c Change) (d delayed, ok bool) {
	d.change = c
	if c.Action == Keep || c.Prerequisite {
		return d, false
	}
	if c.Obstacle != nil {
		d.Obstacle = *c.Obstacle
	}
	switch {
	case c.timing() == afterWorkloads:
		d.Await = keysOf(p.where(func(w Change) bool { return w.Awaited() && w.timing() != afterWorkloads }))
		return d, true
	case c.Is(manifest.Service) && c.Obstacle != nil:
		if c.Live == nil && d.Trial != nil && len(clusterIPs(c.Wanted)) == 0 {
			d.interim = d.Trial // new pods may need its name to become ready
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
			return d, true
		}
	}
	return d, c.Obstacle != nil
}

func (p Plan) delayService(c Change) (d delayed, ok bool) {
	interim, gap := p.duringRollout(c)
	if interim == nil {
		return d, false
	}
	backends := p.backends(c.Wanted)
	c.SwitchesTraffic = len(p.obsolete()) > 0
	d = delayed{change: c, interim: interim, Obstacle: Obstacle{Await: keysOf(backends), Reason: "after the rollout of " + join(keysOf(backends))}}
	if gap {
		d.Reason += "; until then the new pods get requests on the old port, which a targetPort that names the container's port would avoid"
	}
	for _, backend := range backends { // it may need another Service to be switched before it is ready
		d.After = append(d.After, slices.DeleteFunc(hostsOf(backend.Wanted, p.Wanted()), func(key manifest.Key) bool { return key == c.Key })...)
	}
	return d, true
}

// routeWaitsFor finds the Services of a route, and their workloads if the route has to wait for those.
func (p Plan) routeWaitsFor(route Change) (services, backends []manifest.Key) {
	current := p.Facts.History.Current()
	if route.Live == nil && current == nil { // no traffic to lose
		return nil, nil
	}
	if route.Live != nil && (equality.Semantic.DeepEqual(route.Live.Object["spec"], route.After.Object["spec"]) || slices.ContainsFunc(p.servicesOf(route.Live), losesPort)) {
		return nil, nil // it switches nothing, or stops working unless it changes with its Service
	}
	settled := current != nil && current.Status == release.Healthy
	for _, service := range p.servicesOf(route.Wanted) {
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
	secrets := func(o *manifest.Object) (keys []manifest.Key) {
		for path, name := range specStrings(o) {
			if path == ".tls.secretName" {
				keys = append(keys, manifest.SecretRef(route.Namespace, name).Key)
			}
		}
		return keys
	}
	return slices.ContainsFunc(secrets(route.Wanted), func(key manifest.Key) bool {
		_, declared := p.find(key)
		return !declared && !slices.Contains(secrets(route.Live), key) && slices.Contains(podRefs(workload.Wanted), key)
	})
}

// dependents are the workloads that need a delayed object. They would start without it, or with its old values.
func (p Plan) dependents(queue []delayed) (found []delayed) {
	var keys []manifest.Key
	for _, d := range queue {
		keys = append(keys, d.change.Key)
	}
	if len(keys) == 0 {
		return nil
	}
	for _, c := range p.Changes {
		if needs := podRefs(c.Wanted); c.Action != Keep && !slices.Contains(keys, c.Key) && overlap(needs, keys) {
			found = append(found, delayed{change: c, Obstacle: Obstacle{After: needs}})
		}
	}
	return found
}

// hostPortHolders are the workloads that have left the manifests, and whose pods hold a host port that this one's need.
func (p Plan) hostPortHolders(c Change) []*manifest.Object {
	if !serves(c.Key) || len(hostPorts(c.Wanted)) == 0 {
		return nil
	}
	return slices.DeleteFunc(p.obsolete(), func(old *manifest.Object) bool {
		return !serves(manifest.KeyOf(old)) || !shareHostPort(c.Wanted, old) || onOtherNodes(c.Wanted, old)
	})
}

// onOtherNodes reports whether two workloads plainly ask for different nodes.
func onOtherNodes(a, b *manifest.Object) bool {
	x, y := manifest.Template(a).Spec, manifest.Template(b).Spec
	for label, value := range x.NodeSelector {
		if other, ok := y.NodeSelector[label]; ok && other != value {
			return true
		}
	}
	return x.NodeName != "" && y.NodeName != "" && x.NodeName != y.NodeName
}
