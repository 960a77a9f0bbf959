package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
)

const (
	noteCompleted = "completed"
	// defaultBackoffLimit takes over ten minutes to reach, and is rarely a deliberate choice.
	defaultBackoffLimit = 6
)

func assessJob(job *batchv1.Job, s *snapshot) state {
	st := state{wanted: replicas(job.Spec.Completions), creator: job.UID, job: job}
	for _, pod := range s.pods[job.UID] {
		st.addPod(pod, true)
	}
	st.ready = job.Status.Succeeded
	failure := cmp.Or(jobCondition(job, batchv1.JobFailed), jobCondition(job, batchv1.JobFailureTarget))
	switch {
	case jobCondition(job, batchv1.JobComplete) != nil:
		st.note, st.pods, st.ended = noteCompleted, nil, nil
	case failure != nil:
		st.problem = jobFailure("it failed: "+cmp.Or(failure.Message, failure.Reason), st.ended, s)
		st.waiting = st.problem.reason
	case job.DeletionTimestamp != nil:
		return failed(deleted())
	case job.Spec.Suspend != nil && *job.Spec.Suspend:
		st.note, st.pods, st.ended = "suspended: it runs once spec.suspend is false", nil, nil
	case job.Status.StartTime == nil:
		st.waiting = "the controller has not started it"
		st.problem = &problem{cause: causeUnobserved, grace: untilTimeout, reason: st.waiting,
			advice: "check that kube-controller-manager is running"}
	default:
		st.waiting = "it is still running"
		if job.Status.Failed > 0 && job.Status.Succeeded == 0 && len(st.pods) == 0 {
			st.problem = jobFailure("it has failed "+times(int(job.Status.Failed)), st.ended, s)
			st.problem.cause = causeCrash
			st.problem.crashes = int(job.Status.Failed / max(1, replicas(job.Spec.Parallelism)))
			st.problem.attempt, st.problem.down = st.problem.crashes, true
		}
	}
	return st
}

// assessGoneJob finds the outcome of a Job that no longer exists, as after its ttlSecondsAfterFinished.
func assessGoneJob(t Target, s *snapshot) state {
	for _, job := range s.goneJobs {
		if job.UID == t.UID && (jobCondition(job, batchv1.JobComplete) != nil || jobCondition(job, batchv1.JobFailed) != nil) {
			return assessJob(job, s)
		}
	}
	events := s.events[t.UID]
	if e := latest(events, "BackoffLimitExceeded", "DeadlineExceeded", "PodFailurePolicy", "FailedIndexes", "MaxFailedIndexesExceeded"); e != nil {
		return failed(jobFailure("it failed: "+e.Message, nil, s))
	}
	if latest(events, "Completed") != nil {
		return state{ready: 1, wanted: 1, note: noteCompleted}
	}
	if s.noEvents {
		return state{note: "the Job was removed before its outcome could be read"}
	}
	p := deleted()
	p.grace = 3 * time.Second // the event may come after the deletion
	return failed(p)
}

func jobFailure(reason string, ended []*corev1.Pod, s *snapshot) *problem {
	p := &problem{cause: causeJobFailed, reason: reason, advice: "fix the cause and deploy again"}
	if len(ended) == 0 {
		return p
	}
	p.pod = slices.MaxFunc(ended, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	if last := inspect(p.pod, s.eventsFor(p.pod)); last != nil {
		p.container, p.reason = last.container, reason+"; "+last.reason
		if last.cause != causeCrash {
			p.advice = last.advice
		}
	}
	return p
}

func jobCondition(job *batchv1.Job, kind batchv1.JobConditionType) *batchv1.JobCondition {
	for i, c := range job.Status.Conditions {
		if c.Type == kind && c.Status == corev1.ConditionTrue {
			return &job.Status.Conditions[i]
		}
	}
	return nil
}

// hasOwnBackoffLimit is true for a Job whose backoffLimit is not the default.
func hasOwnBackoffLimit(job *batchv1.Job) bool {
	return job != nil && job.Spec.BackoffLimit != nil && *job.Spec.BackoffLimit != defaultBackoffLimit
}

func times(n int) string {
	switch n {
	case 1:
		return "once"
	case 2:
		return "twice"
	}
	return fmt.Sprintf("%d times", n)
}
