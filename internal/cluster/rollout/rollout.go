// Package rollout waits for workloads to run a new pod template and for custom resources to be ready,
// and says why when they don't.
//
// Pure functions read a snapshot of the cluster: assess says how far a workload has rolled, and inspect
// what is wrong with a pod. The detector adds time, and decides when a problem has lasted long enough
// to be a failure. Wait runs both on every change that its watches report.
package rollout

import (
	"context"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// The kinds that can be waited for.
const (
	kindDeployment            = "Deployment"
	kindStatefulSet           = "StatefulSet"
	kindDaemonSet             = "DaemonSet"
	kindReplicaSet            = "ReplicaSet"
	kindReplicationController = "ReplicationController"
	kindJob                   = "Job"
	kindCronJob               = "CronJob"
	kindPod                   = "Pod"
)

// Target is a workload as the API server returned it after it was written. A zero UID, Generation
// or Template accepts whatever is live.
type Target struct {
	Kind       string // one of Kubernetes' own kinds that run pods, unless Custom is set
	Namespace  string
	Name       string
	UID        types.UID
	Generation int64
	Template   *corev1.PodTemplateSpec
	// Images maps a container's name to its image in the manifests, before any admission webhook.
	// Where it is nil, Template's images are used.
	Images map[string]string
	// Changed marks a workload with pods that no successful deploy has checked yet. Such a workload is
	// watched for Options.Settle, and its ports and liveness probes are tried even if its pods are old.
	Changed bool
	// Untouched marks an object that the deploy leaves as it is.
	Untouched bool
	// Skip keeps Wait from waiting for it. Check ignores it.
	Skip bool
	// Custom is set for a custom resource.
	Custom *Custom
}

// String is the workload as kubectl writes it: deployment/api.
func (t Target) String() string { return strings.ToLower(t.Kind) + "/" + t.Name }

func (t Target) key() workloadKey {
	if t.Custom != nil { // a custom kind may have the same name as a built-in kind
		return workloadKey{t.Kind + "." + t.Custom.Resource.Group, t.Namespace, t.Name}
	}
	return workloadKey{t.Kind, t.Namespace, t.Name}
}

// Options adjusts Wait and Check.
type Options struct {
	// Timeout is how long the targets may take to become ready. Zero leaves that to the context.
	Timeout time.Duration
	// Settle is how long the pods of changed targets are watched once every target is ready. A restart
	// or a loss of readiness in that time is a failure. It does not count towards Timeout.
	Settle time.Duration
	// StayUp is how long a new container must run without a crash if it has no readiness or startup probe,
	// does not listen, and is targeted by no Service. It is zero where the user has set Settle instead.
	StayUp time.Duration
	// Services may target the pods. A new container without a probe has to listen on a targeted port.
	Services []*corev1.Service
	// Exposed maps an image, as the templates name it, to the TCP ports that it exposes.
	Exposed map[string][]int
	// Built maps an image, as the templates name it, to its config, manifest and index digests.
	Built map[string][]digest.Digest
	// Report is told of each change in a workload's state. It may be nil.
	Report progress.Reporter
	// OnChange, if set, is also called with each change in a workload's state.
	OnChange func(progress.Workload)
	// DeletePods lets Wait delete the outdated pods that no controller replaces: those of a ReplicaSet or
	// ReplicationController, and a broken one that blocks a StatefulSet.
	DeletePods bool
	// Command spells out a shipit command for advice, and Kubectl is kubectl with the flags that choose this
	// cluster. Both are optional.
	Command func(words string) string
	Kubectl string
	// Exited asks a node's runtime whether a container has ended. Where it is nil or fails, the
	// container's log is followed instead.
	Exited func(ctx context.Context, node, containerID string) (bool, error)
	// HasImage asks a node's runtime whether it has an image. It may be nil.
	HasImage func(ctx context.Context, node, image string) (bool, error)
	// Sockets asks a node for a container's /proc/net/tcp, and ExposedBy for the ports of an image that Exposed lacks.
	// Both may be nil.
	Sockets   func(ctx context.Context, node, containerID string) (string, error)
	ExposedBy func(ctx context.Context, node, image string) ([]int, error)
}

// Result is the state of one workload.
type Result struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Revision  int64  `json:"revision,omitempty"`
	Ready     int32  `json:"ready"`
	Wanted    int32  `json:"wanted"`
	Healthy   bool   `json:"healthy"`
	// Detail is what is wrong or awaited, or why a healthy workload does not roll.
	Detail string `json:"detail,omitempty"`
	// ControllerRevision names the revision object that holds a StatefulSet's or DaemonSet's template.
	ControllerRevision string `json:"controllerRevision,omitempty"`
	// Skipped means that the workload's annotation asked shipit not to wait for it.
	Skipped bool `json:"skipped,omitempty"`
	// LastRun is set by Check for a CronJob, if the user may list CronJobs.
	LastRun *LastRun `json:"lastRun,omitempty"`

	// Group and Readiness are set for a custom resource: see Split.
	Group     string    `json:"-"`
	Readiness Readiness `json:"-"`
}

// Failure is a rollout that cannot succeed, or did not in time. Its text comes partly from the
// cluster and from containers, and has not been made safe for a terminal.
type Failure struct {
	Workload  string
	Namespace string
	Pod       string
	Container string
	Reason    string
	Advice    string
	Events    []string
	Logs      []string
	TimedOut  bool
	// Others are the other workloads that were not ready at the timeout, each with its reason.
	Others []string
}

// Error is the whole diagnosis, on several lines.
func (f *Failure) Error() string {
	var b strings.Builder
	b.WriteString(f.Workload + ": " + f.Reason)
	if f.Advice != "" {
		b.WriteString("\n  " + f.Advice)
	}
	section := func(title string, lines []string) {
		if len(lines) > 0 {
			b.WriteString("\n\n  " + title + ":\n    " + strings.Join(lines, "\n    "))
		}
	}
	section("events", f.Events)
	section("last lines of container "+f.Container+" in pod "+f.Pod, f.Logs)
	section("also not ready", f.Others)
	return b.String()
}
