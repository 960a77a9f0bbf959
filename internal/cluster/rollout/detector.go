package rollout

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
	"github.com/shipit-k8s/shipit/internal/cluster/readiness"
)

const (
	// toleratedCrashes bounds how often a container may crash while it waits for another workload.
	toleratedCrashes = 6
	// repeatAfter is how long after the first refusal of a pod a further refusal fails the rollout.
	repeatAfter = 2 * time.Second
	// quotaLag is how long a quota, on a busy control plane, goes on counting a pod that is gone.
	quotaLag = 15 * time.Second
)

// assessment is a workload's state, with its pods inspected.
type assessment struct {
	state
	target   Target
	problems []*problem
	failure  *problem // the problem that fails the rollout
	// provingUptime is true if the workload only waits to see a restarted container stay up.
	provingUptime bool
	held          bool // one of shipit's own checks keeps it from counting as ready
	settling      bool
	firstLook     bool             // see markFirstLook
	stayingUp     bool             // a container without a probe has not yet run for Options.StayUp
	remarks       []string         // what the user should know about a workload that is ready
	resource      readiness.Report // of a custom resource
}

func (v *assessment) healthy() bool { return v.waiting == "" && len(v.problems) == 0 }

// servers yields the running containers of the new pods, without those of a Job and the init containers that end.
func (v *assessment) servers() iter.Seq2[*corev1.Pod, container] {
	return func(yield func(*corev1.Pod, container) bool) {
		for _, pod := range v.pods {
			for _, c := range containers(pod) {
				serves := v.job == nil && (!c.finishes || v.target.Kind == kindPod && !c.init)
				if serves && c.status.State.Running != nil && !yield(pod, c) {
					return
				}
			}
		}
	}
}

func (v *assessment) remark(text string) {
	if text != "" {
		v.remarks = append(v.remarks, text)
	}
}

// worst is the problem to report, or nil.
func (v *assessment) worst() *problem {
	worst := v.failure
	for _, p := range v.problems {
		if v.failure == nil && (worst == nil || moreSevere(p, worst)) {
			worst = p
		}
	}
	return worst
}

// starting is true for a workload that is still starting, and that another one may need.
func (v *assessment) starting() bool {
	looping := slices.ContainsFunc(v.problems, func(p *problem) bool { return p.isCrash() && p.crashes > 1 || p.cause == causeLivenessKill })
	return !v.healthy() && !looping && !v.provingUptime
}

// freesCapacity is true for a rollout that will end old pods without help.
func (v *assessment) freesCapacity(now time.Time) bool {
	minReady := time.Duration(v.minReadySeconds) * time.Second
	return v.old > 0 && slices.ContainsFunc(v.pods, func(p *corev1.Pod) bool {
		return unscheduled(p, nil) == nil && (!podstream.Ready(p) || now.Sub(podCondition(p, corev1.PodReady).LastTransitionTime.Time) < minReady)
	})
}

// examine is the part of an assessment that needs only one snapshot.
func examine(t Target, s *snapshot, built map[string][]digest.Digest) *assessment {
	if t.Custom != nil {
		return examineResource(t, s)
	} else if t.Skip {
		return skipped(t)
	}
	v := &assessment{target: t, state: assess(t, s)}
	if v.paused {
		t.Template = nil // Its pods may be of any earlier template.
	}
	for _, pod := range v.pods {
		p := wrongImage(pod, built)
		if p != nil && t.Kind == kindPod {
			p.grace = longGrace // another client may have changed a bare pod's image in place
		}
		if p = cmp.Or(p, replacedImage(t, pod, built), diagnose(pod, s)); p != nil {
			blameAdmission(t, p)
			blameOldPod(v, p)
			v.problems = append(v.problems, p)
		}
	}
	if len(v.pods) > 0 {
		v.remark(rewriteNote(t, v.pods[0]))
	}
	for _, pod := range v.completed {
		if p := replacedImage(t, pod, built); p != nil && t.Changed {
			v.problems = append(v.problems, p)
		}
	}
	own := v.problem
	short := len(v.pods) < int(v.wanted)
	if v.job != nil {
		short = len(v.pods) == 0 && own == nil
	}
	if e := latest(s.events[v.creator], "FailedCreate", "SuccessfulCreate"); v.waiting != "" && short && e != nil && e.Reason == "FailedCreate" {
		if own != nil && own.cause == causeDeadline {
			v.problems = append(v.problems, own)
		}
		own = refusal(e.Message)
		own.repeated = e.arrived
	}
	if own != nil {
		v.problems = append(v.problems, own)
	}
	return v
}

// detector decides when a problem has become a failure. It makes no requests.
type detector struct {
	passes             int
	observed           map[workloadKey]bool // see markFirstLook
	problems           map[problemKey]*history
	runs               map[runKey]*runs
	othersStarted      map[workloadKey]time.Time // when another workload was last seen starting
	nodeWasDown        map[types.UID]bool        // by pod
	ended              map[types.UID]bool        // failed pods, and whether they failed during the wait
	began, podsStarted time.Time                 // see awaitOperators
}

type problemKey struct {
	target    workloadKey
	pod       types.UID
	container string
	cause     cause
}

type history struct {
	since        time.Time
	pass         int  // the last pass that saw the problem
	inherited    bool // the problem was there when the wait began
	capacityCame bool
}

type runKey struct {
	owner     types.UID
	container string
}

// runs counts a container's attempts: those before the wait, and those made while another workload was starting.
type runs struct{ before, tolerated int }

func newDetector() *detector {
	return &detector{problems: map[problemKey]*history{}, runs: map[runKey]*runs{}, ended: map[types.UID]bool{},
		othersStarted: map[workloadKey]time.Time{}, nodeWasDown: map[types.UID]bool{}, observed: map[workloadKey]bool{}}
}

// otherWorkloads is what the rest of the deploy is doing.
type otherWorkloads struct {
	othersStarting bool // a container may be crashing because it needs another workload
	jobsRunning    bool // a Job may be creating a missing Secret
	makingConfig   bool // a custom resource that may create a missing Secret is not ready yet
	mayMakeConfig  bool // such a resource does not say whether it has finished
	capacityComing bool // pods are about to free resources and quota
}

// decide sets the failure of each assessment that has one.
func (d *detector) decide(assessments []*assessment, s *snapshot) {
	d.awaitOperators(assessments, s.now)
	starting, jobs, room := 0, 0, s.terminating
	making, mayMake := false, false
	for _, v := range assessments {
		may, says := v.makesConfig()
		making, mayMake = making || says, mayMake || may
		starting += btoi(v.starting() || says && v.target.background())
		jobs += btoi(v.runningJob())
		room = room || v.freesCapacity(s.now)
	}
	d.passes++
	for _, v := range assessments {
		d.markFirstLook(v)
		others := otherWorkloads{starting > btoi(v.starting()), jobs > btoi(v.runningJob()), making, mayMake, room}
		d.countRuns(v, others)
		if others.othersStarting {
			d.othersStarted[v.target.key()] = s.now
		}
		if p := d.endedPods(v, s); p != nil {
			v.problems = append(v.problems, p)
		}
		for _, p := range v.problems {
			if d.isFailure(v, p, others, s) && (v.failure == nil || moreSevere(p, v.failure)) {
				v.failure = p
			}
		}
	}
	for key, h := range d.problems {
		if h.pass != d.passes {
			delete(d.problems, key)
		}
	}
}

// markFirstLook marks the assessments of a workload up to the first one that has its controller's answer to the
// new spec. Only that one shows which pods are the new revision's, and what it shows is from before this deploy:
// a rollback can return to a ReplicaSet that has old crashes and evicted pods.
func (d *detector) markFirstLook(v *assessment) {
	key := v.target.key()
	v.firstLook = !d.observed[key]
	if v.waiting != waitingRevision && (v.problem == nil || v.problem.cause != causeUnobserved) {
		d.observed[key] = true
	}
}

func (v *assessment) runningJob() bool {
	return v.job != nil && v.waiting != "" && len(v.problems) == 0
}

func (d *detector) countRuns(v *assessment, others otherWorkloads) {
	note := func(key runKey, attempt int) {
		if d.runs[key] == nil {
			d.runs[key] = &runs{}
			if v.firstLook {
				d.runs[key].before = max(0, attempt-1)
			}
		}
		if others.othersStarting {
			d.runs[key].tolerated = attempt
		}
	}
	for _, pod := range v.pods {
		for _, c := range containers(pod) {
			note(runKey{pod.UID, c.spec.Name}, int(c.status.RestartCount)+1)
		}
	}
	if v.job != nil {
		note(runKey{owner: v.job.UID}, int(v.job.Status.Failed+v.job.Status.Active)/int(max(1, replicas(v.job.Spec.Parallelism))))
	}
}

// endedPods notices a controller whose pods are rejected or evicted as fast as it creates them.
func (d *detector) endedPods(v *assessment, s *snapshot) *problem {
	var recent []*corev1.Pod
	for _, pod := range v.ended {
		if _, known := d.ended[pod.UID]; !known {
			d.ended[pod.UID] = !v.firstLook
		}
		if d.ended[pod.UID] {
			recent = append(recent, pod)
		}
	}
	if v.job != nil || v.waiting == "" || len(recent) < 3 || s.terminating {
		return nil
	}
	return inspect(recent[0], nil)
}

func (d *detector) isFailure(v *assessment, p *problem, others otherWorkloads, s *snapshot) bool {
	if p.isCrash() {
		return d.loops(v, p)
	}
	key := problemKey{target: v.target.key(), container: p.container, cause: p.cause}
	if p.pod != nil {
		key.pod = p.pod.UID
	}
	h := d.problems[key]
	if h == nil {
		h = &history{since: s.now, inherited: v.firstLook}
		d.problems[key] = h
	}
	h.pass = d.passes

	grace := p.grace
	switch p.cause {
	case causeDeadline:
		return !h.inherited
	case causeLivenessKill:
		// The probe may have failed only because a workload that the container needs was not up.
		return p.repeated.Sub(d.othersStarted[key.target]) > p.probePeriod
	case causeNodeDown:
		d.nodeWasDown[key.pod] = true
	case causeImage:
		if h.inherited {
			grace = max(grace, retryGrace) // the image may have just been put there
		}
	case causeConfig:
		if others.jobsRunning || others.makingConfig {
			h.since = s.now
		}
		if others.mayMakeConfig {
			grace = max(grace, retryGrace)
		}
	case causeResourceFailed:
		if d.podsStarted.After(h.since) { // the resource may need one of the pods that were still starting
			h.since = d.podsStarted
		}
	case causeUnschedulable, causeQuota:
		if others.capacityComing {
			h.since, h.capacityCame = s.now, true
		}
		if d.nodeWasDown[key.pod] {
			grace = max(grace, retryGrace) // the scheduler backs off for up to 10 s
		}
		if h.capacityCame && p.cause == causeQuota {
			grace = quotaLag
		}
	}
	lasted := s.now.Sub(h.since)
	if p.cause == causeRefused || p.cause == causeQuota {
		// A refusal stays in the status after its cause is gone, so it counts only when it is repeated. Events
		// are rate-limited, so after a while a single event from this deploy is enough.
		if p.repeated.Sub(h.since) >= max(grace, repeatAfter) {
			return true
		}
		// A full quota needs no new event, since confirmQuota reads the quota before the failure is reported.
		current := p.cause == causeQuota || !p.repeated.IsZero() || !h.inherited && s.noEvents
		return current && lasted >= max(grace, retryGrace)
	}
	return lasted >= grace
}

func (d *detector) loops(v *assessment, p *problem) bool {
	if hasOwnBackoffLimit(v.job) {
		return false
	}
	var r *runs
	if p == v.problem {
		r = d.runs[runKey{owner: v.creator}]
	} else {
		r = d.runs[runKey{p.pod.UID, p.container}]
	}
	switch {
	case p.crashes < crashLimit(p):
		return false
	case !p.down && p.crashes-r.before < crashLimit(p):
		return false // this run may succeed
	case p.cause == causeMemory:
		return true
	}
	return p.crashes > r.tolerated || p.crashes-r.before >= toleratedCrashes
}

func btoi(b bool) int {
	if b {
		return 1
	}
	return 0
}
