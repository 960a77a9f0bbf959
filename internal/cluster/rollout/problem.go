package rollout

import (
	"math"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// cause is a class of problems that are treated alike.
type cause int

const (
	causeOther cause = iota
	causeDeleted
	causeReplaced
	causeUnobserved
	causeDeadline
	causeBlocked
	causeJobFailed
	causeRefused
	causeQuota
	causeUnschedulable
	causeVolumeInUse
	causeNodeDown
	causeImage
	causeWrongImage
	causeConfig
	causeCrash
	causeMemory
	causeCannotStart
	causeProbe
	causeCannotCheck
	causeLivenessKill
	causeResourcePending
	causeResourceFailed
)

// How long a problem may last before it is a failure.
const (
	untilTimeout = time.Duration(math.MaxInt64)
	// shortGrace covers a controller that is a moment behind, or an operator that is making a Secret.
	shortGrace = 5 * time.Second
	// retryGrace covers the kubelet's next attempt at a pod, 10 to 15 s after a failed one.
	retryGrace = 20 * time.Second
	// bindGrace covers the matching of claims with existing volumes, every 15 s, and then the scheduler's back-off.
	bindGrace = 30 * time.Second
	// longGrace is for problems that often resolve themselves.
	longGrace = 45 * time.Second
)

// problem is something that keeps a workload from being ready. It may be temporary.
type problem struct {
	cause          cause
	reason, advice string
	grace          time.Duration

	pod       *corev1.Pod
	container string

	crashes int  // how many of the container's runs have ended
	attempt int  // the number of its current or last run
	down    bool // it is not running now

	probePeriod time.Duration // of the liveness probe for which the container was killed

	repeated time.Time // when a refusal, or a kill by a liveness probe, was last seen
}

func (p *problem) isCrash() bool { return p.cause == causeCrash || p.cause == causeMemory }

// refusal explains why the API server does not let a controller create pods.
func refusal(message string) *problem {
	// The name of the pod differs each time.
	if _, after, ok := strings.Cut(message, " is forbidden: "); ok {
		message = after
	}
	p := &problem{cause: causeRefused, reason: "its pods are refused: " + message}
	switch {
	case strings.Contains(message, "exceeded quota"):
		p.cause = causeQuota
		p.advice = "lower the pod's requests and limits, or raise the ResourceQuota; a rolling update needs room for an extra pod unless maxSurge is 0"
	case containsAny(message, "failed quota", "usage per "):
		p.advice = "set the resources that the namespace's ResourceQuota or LimitRange asks for"
	case strings.Contains(message, "violates PodSecurity"):
		p.advice = "set that securityContext, or relax the namespace's pod-security.kubernetes.io/enforce label"
	case containsAny(message, "denied", " is invalid"):
		p.advice = "change the pod template so that the cluster admits it"
	default:
		p.grace = retryGrace
		p.advice = "create the object that the message names, or change the pod template so that the cluster admits it"
	}
	return p
}

func containsAny(s string, parts ...string) bool {
	for _, part := range parts {
		if strings.Contains(s, part) {
			return true
		}
	}
	return false
}
