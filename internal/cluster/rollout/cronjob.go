package rollout

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
)

// assessCronJob waits for nothing: a CronJob has no pods of a new template until its next run.
func assessCronJob(t Target, s *snapshot) state {
	cron, _ := s.workloads[t.key()].(*batchv1.CronJob)
	switch {
	case cron == nil:
		return state{note: "does not roll: its next run uses this template"}
	case cron.Spec.Suspend != nil && *cron.Spec.Suspend:
		return state{note: "suspended: it runs once spec.suspend is false"}
	}
	st := state{note: "does not roll: its next run (" + cron.Spec.Schedule + ") uses this template"}
	if active := len(cron.Status.Active); active > 0 {
		st.note += "; " + count(active, "Job is", "Jobs are") + " running"
	}
	return st
}

// LastRun is a CronJob's newest run.
type LastRun struct {
	// Outcome is none, running, succeeded or failed.
	Outcome string `json:"outcome"`
	// Job is empty if it has been removed.
	Job  string    `json:"job,omitempty"`
	Time time.Time `json:"time,omitzero"`
}

// lastRun returns a CronJob's newest run, and what is wrong with it. Both are nil if the target is not a listed CronJob.
func lastRun(t Target, s *snapshot) (*LastRun, *problem) {
	cron, _ := s.workloads[t.key()].(*batchv1.CronJob)
	if cron == nil {
		return nil, nil
	}
	scheduled, succeeded := cron.Status.LastScheduleTime, cron.Status.LastSuccessfulTime
	if jobs := s.jobs[cron.UID]; len(jobs) > 0 {
		job := slices.MaxFunc(jobs, func(a, b *batchv1.Job) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
		if !job.CreationTimestamp.Before(scheduled) { // otherwise a history limit or a TTL has removed a later Job
			return runOf(job, s)
		}
	}
	switch {
	case scheduled == nil:
		return &LastRun{Outcome: "none"}, nil
	case len(cron.Status.Active) > 0:
		return &LastRun{Outcome: "running", Time: scheduled.UTC()}, nil
	case succeeded != nil && !succeeded.Before(scheduled):
		return &LastRun{Outcome: "succeeded", Time: scheduled.UTC()}, nil
	}
	return &LastRun{Outcome: "failed", Time: scheduled.UTC()}, &problem{cause: causeJobFailed, reason: "its last run recorded no success, and there is no Job to say why"}
}

func runOf(job *batchv1.Job, s *snapshot) (*LastRun, *problem) {
	run := &LastRun{Outcome: "running", Job: job.Name, Time: job.CreationTimestamp.UTC()}
	p := examine(Target{Kind: kindJob, Namespace: job.Namespace, Name: job.Name}, s, nil).worst()
	if jobCondition(job, batchv1.JobComplete) != nil {
		run.Outcome = "succeeded"
	}
	if p == nil || p.cause == causeUnobserved || p.cause == causeDeleted {
		return run, nil
	}
	if p.cause == causeJobFailed {
		run.Outcome = "failed"
	}
	p.reason = "its last run, job/" + job.Name + ": " + p.reason
	return run, p
}
