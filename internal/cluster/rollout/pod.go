package rollout

import (
	"cmp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
)

// Stuck says what keeps a pod from running, or "" if nothing is known to. When certain is true, a
// new pod will not recover unless somebody acts. A missing volume shows only in
// events, and so not here.
func Stuck(pod *corev1.Pod) (reason string, certain bool) {
	p := inspect(pod, nil)
	switch {
	case p == nil:
		return "", false
	case p.isCrash():
		return p.reason, pod.Status.Phase == corev1.PodFailed || p.down && p.crashes >= crashLimit(p)
	}
	return p.reason, p.grace <= shortGrace && p.cause != causeUnschedulable
}

// container joins a container's spec and status.
type container struct {
	spec   *corev1.Container
	status *corev1.ContainerStatus
	init   bool
	// finishes is true of a container that is meant to exit with 0.
	finishes bool
}

func containers(pod *corev1.Pod) []container {
	var all []container
	join := func(specs []corev1.Container, statuses []corev1.ContainerStatus, init, finishes bool) {
		for i := range specs {
			spec := &specs[i]
			if j := slices.IndexFunc(statuses, func(s corev1.ContainerStatus) bool { return s.Name == spec.Name }); j >= 0 {
				all = append(all, container{spec, &statuses[j], init, finishes && !isSidecar(spec)})
			}
		}
	}
	join(pod.Spec.InitContainers, pod.Status.InitContainerStatuses, true, true)
	join(pod.Spec.Containers, pod.Status.ContainerStatuses, false,
		pod.Spec.RestartPolicy == corev1.RestartPolicyNever || pod.Spec.RestartPolicy == corev1.RestartPolicyOnFailure)
	return all
}

func isSidecar(c *corev1.Container) bool {
	return c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways
}

// inspect returns a pod's most severe problem, or nil.
func inspect(pod *corev1.Pod, events []event) *problem {
	var worst *problem
	consider := func(p *problem) {
		if p != nil && (worst == nil || moreSevere(p, worst)) {
			worst, p.pod = p, pod
		}
	}
	if pod.Status.Phase == corev1.PodFailed && pod.Status.Reason != "" {
		return &problem{pod: pod, reason: "its node ended the pod (" + pod.Status.Reason + "): " + pod.Status.Message,
			advice: "see what the node is short of with `kubectl describe node " + pod.Spec.NodeName + "`"}
	}
	consider(unscheduled(pod, events))
	begun := false
	for _, c := range containers(pod) {
		begun = begun || c.status.ContainerID != ""
		own := about(events, c.spec.Name)
		if p := cmp.Or(notCreated(c), crashed(c, own), unready(c, own)); p != nil {
			p.container = c.spec.Name
			consider(p)
		}
	}
	if worst == nil && !begun {
		consider(notSetUp(events))
	}
	return worst
}

func moreSevere(a, b *problem) bool {
	switch {
	case a.isCrash() && b.isCrash():
		return a.down && !b.down || a.down == b.down && a.crashes > b.crashes
	case a.isCrash():
		return b.grace == untilTimeout
	case b.isCrash():
		return a.grace != untilTimeout // a container that cannot be created may be why the other crashes
	}
	return a.grace < b.grace
}

func unscheduled(pod *corev1.Pod, events []event) *problem {
	c := podCondition(pod, corev1.PodScheduled)
	if c == nil || c.Status != corev1.ConditionFalse || c.Reason != corev1.PodReasonUnschedulable {
		return nil
	}
	message, _, _ := strings.Cut(c.Message, " preemption: ")
	message, _, _ = strings.Cut(message, " no new claims to deallocate")
	p := &problem{cause: causeUnschedulable, grace: shortGrace,
		reason: "its pod cannot be scheduled: " + strings.TrimRight(message, ".,"),
		advice: "compare its requests, nodeSelector, affinity and tolerations with `kubectl describe nodes`"}
	switch {
	case pod.Status.NominatedNodeName != "" || latest(events, "TriggeredScaleUp", "Nominated") != nil:
		p.grace = untilTimeout // preemption or an autoscaler is making room
	case containsAny(message, "unbound immediate PersistentVolumeClaims", "waiting for ephemeral volume"):
		p.grace, p.advice = untilTimeout, "see why its volume is not bound with `kubectl describe pvc -n "+pod.Namespace+"`"
		if e := latest(events, "FailedBinding", "ProvisioningFailed", "ExternalProvisioning", "Provisioning"); e != nil &&
			(e.Reason == "FailedBinding" || strings.HasSuffix(e.Message, "not found")) {
			p.grace, p.reason = bindGrace, "its pod's volume claim is unbound: "+e.Message
		}
	case containsAny(message, "persistentvolumeclaim", "persistent volumes"):
		p.grace, p.advice = retryGrace, "create the claim, and a volume or StorageClass that can serve it"
	case strings.Contains(message, "free ports"):
		p.advice = "a hostPort can be used once on each node: choose another port, or stop the pod that has it"
	case strings.Contains(message, "ReadWriteOncePod"):
		p.advice = "a ReadWriteOncePod claim serves one pod at a time: run one replica, or stop the pod that uses the claim"
	}
	return p
}

const adviceConfig = "add the ConfigMap, Secret or key to the overlay or to `secrets:` in deploy.yaml, or mark the reference optional"

// notCreated explains a container that the kubelet cannot create.
func notCreated(c container) *problem {
	waiting := c.status.State.Waiting
	if waiting == nil {
		return nil
	}
	image, message := c.spec.Image, waiting.Message
	switch waiting.Reason {
	case "ErrImageNeverPull":
		return &problem{cause: causeImage, grace: shortGrace, reason: "image " + image + " is not on the pod's node, and its pull policy is Never",
			advice: "if shipit builds it, `shipit fill` gives every node what it lacks; if not, list it under `images:` or let it be pulled"}
	case "InvalidImageName":
		return &problem{cause: causeImage, reason: image + " is not a valid image name", advice: "correct the image name in the manifests"}
	case "ErrImagePull", "ImagePullBackOff", "RegistryUnavailable", "SignatureValidationFailed":
		return notPulled(image, message)
	case "CreateContainerConfigError", "CreateContainerError":
		p := &problem{grace: longGrace, reason: "container " + c.spec.Name + " cannot be created: " + message,
			advice: "fix its settings in the manifests"}
		switch {
		case waiting.Reason == "CreateContainerConfigError" && containsAny(message, "\" not found", "couldn't find key"):
			p.cause, p.grace, p.advice = causeConfig, shortGrace, adviceConfig
		case strings.Contains(message, "runAsNonRoot"):
			p.grace, p.advice = 0, "give the image a numeric USER, or set securityContext.runAsUser"
		case strings.Contains(message, "no command specified"):
			p.grace, p.advice = 0, "give the image an ENTRYPOINT or CMD, or the container a command"
		case strings.Contains(message, "no match for platform"):
			p.grace, p.advice = 0, adviceArchitecture
		}
		return p
	}
	return nil
}

// mirrorGrace covers four of the kubelet's tries: Spegel can miss an image that a node has.
const mirrorGrace = 2 * time.Minute

func notPulled(image, message string) *problem {
	// Each layer between the registry and the kubelet repeats the image's name.
	if i := strings.LastIndex(message, "\": failed to resolve"); i >= 0 {
		message = message[i+3:]
		for _, prefix := range []string{"failed to resolve reference ", "failed to resolve image: "} {
			if rest, ok := strings.CutPrefix(message, prefix); ok {
				message = rest
			}
		}
		if strings.HasPrefix(message, "\"") {
			_, message, _ = strings.Cut(message, "\": ")
		}
	}
	p := &problem{cause: causeImage, grace: retryGrace, reason: "image " + image + " cannot be pulled: " + message,
		advice: "check its name and tag, imagePullSecrets, and that the node reaches the registry; if shipit should build it, list it under `images:`"}
	switch {
	case mirrorname.Is(image): // the kubelet's message would name the mirror's placeholder registry
		p.grace, p.reason = mirrorGrace, "image "+image+" is not on the pod's node, and no other node has served it"
		p.advice = "`shipit doctor` checks the mirror, and `shipit fill` gives every node what it lacks"
	case strings.Contains(message, "no match for platform"):
		p.grace, p.advice = 0, adviceArchitecture
	case containsAny(message, "not found", "access denied", "Unauthorized", "Forbidden", "authorization failed"):
		p.grace = 0
	}
	return p
}

// notSetUp explains a pod none of whose containers has started. Only events say why.
func notSetUp(events []event) *problem {
	e := latest(events, "FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
	// The kubelet's later complaints about that volume do not give the reason.
	attach := latest(events, "FailedAttachVolume", "SuccessfulAttachVolume")
	switch {
	case e == nil || latest(events, "Pulling", "Pulled") != nil:
		return nil
	case attach != nil && strings.Contains(attach.Message, "Multi-Attach"):
		return &problem{cause: causeVolumeInUse, grace: untilTimeout, reason: attach.Message,
			advice: "a ReadWriteOnce volume is attached to one node at a time: stop the pod that uses it, or run both on one node"}
	case e.Reason == "FailedMount" && containsAny(e.Message, "configmap \"", "secret \"", "references non-existent"):
		return &problem{cause: causeConfig, grace: shortGrace, reason: e.Message, advice: adviceConfig}
	}
	return &problem{grace: untilTimeout, reason: e.Message, advice: "the node cannot set the pod up: check its volumes and the node's network"}
}

func unready(c container, events []event) *problem {
	if !c.status.Ready {
		if p := cmp.Or(unknownPort(c.spec, "startup", c.spec.StartupProbe), unknownPort(c.spec, "readiness", c.spec.ReadinessProbe)); p != nil {
			return p
		}
	}
	e := latest(events, "Unhealthy")
	if c.status.Ready || c.status.State.Running == nil || e == nil {
		return nil
	}
	if probeCannotRun(e.Message) { // the app may yet install the command
		return &problem{grace: longGrace, reason: "container " + c.spec.Name + ": " + strings.TrimSpace(e.Message),
			advice: "give the probe a command that the image has"}
	}
	return &problem{cause: causeProbe, grace: untilTimeout, reason: "container " + c.spec.Name + ": " + strings.TrimSpace(e.Message),
		advice: "check the probe's port and path; if it only starts slowly, raise `timeout` in deploy.yaml"}
}
