package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

const rewriters = "`kubectl get mutatingwebhookconfigurations`"

// declared returns the container as the workload's template has it, with the image that the manifests
// gave it. It is nil for a container that the template lacks, and the container itself with no template.
func (t Target) declared(c *corev1.Container) *corev1.Container {
	if t.Template == nil {
		return c
	}
	for _, own := range slices.Concat(t.Template.Spec.InitContainers, t.Template.Spec.Containers) {
		if own.Name != c.Name {
			continue
		}
		// If only the tag differs, an interrupted deploy has not reached this workload, and no webhook is to blame.
		if t.Images != nil && (t.Changed || !otherTag(own.Image, t.Images[c.Name])) {
			own.Image = t.Images[c.Name]
			if own.Image == "" {
				return nil // injected into the template
			}
		}
		return &own
	}
	return nil
}

// blameAdmission rewords an image problem whose cause is not in the manifests, so that another deploy
// would not fix it.
func blameAdmission(t Target, p *problem) {
	if p == nil || p.cause != causeImage {
		return
	}
	for _, c := range containers(p.pod) {
		if c.spec.Name != p.container {
			continue
		}
		switch own := t.declared(c.spec); {
		case own == nil:
			p.reason = "a mutating webhook or admission policy injected container " + c.spec.Name + ", and its " + p.reason
		case own.Image != c.spec.Image:
			p.reason = rewritten(p.pod, own, c.spec) + ", and " + p.reason
		case own.ImagePullPolicy != "" && own.ImagePullPolicy != c.spec.ImagePullPolicy:
			p.reason = fmt.Sprintf("admission changed the imagePullPolicy of container %s from %s to %s, and %s",
				own.Name, own.ImagePullPolicy, c.spec.ImagePullPolicy, p.reason)
			p.advice = "exempt this namespace from that policy or from the AlwaysPullImages plugin, or deploy through `registry:`"
			return
		default:
			return
		}
		p.advice = adviceRewritten(p.pod)
	}
}

func rewritten(pod *corev1.Pod, own, actual *corev1.Container) string {
	who := cmp.Or(manifest.ImageEditor(pod), "a mutating webhook or admission policy")
	return fmt.Sprintf("%s rewrote the image of container %s from %s to %s", who, own.Name, own.Image, actual.Image)
}

func adviceRewritten(pod *corev1.Pod) string {
	remove := deleteCommand(pod)
	if manifest.ImageEditor(pod) != "" {
		return "have the pod replaced with " + remove
	}
	return "exempt the image or the namespace from the webhook (see " + rewriters + "), and then run " + remove
}

// rewriteNote names the first image that a pod has in place of the declared one, or is "".
func rewriteNote(t Target, pod *corev1.Pod) string {
	for _, c := range containers(pod) {
		if own := t.declared(c.spec); own != nil && own.Image != c.spec.Image {
			return rewritten(pod, own, c.spec)
		}
	}
	return ""
}

// replacedImage finds a container that was declared with a built image, and runs another under another
// name. A mirror that serves the built image is fine, and so is any rewrite of an image that was not built.
func replacedImage(t Target, pod *corev1.Pod, built map[string][]digest.Digest) *problem {
	for _, c := range containers(pod) {
		own := t.declared(c.spec)
		if own == nil || own.Image == c.spec.Image || len(built[own.Image]) == 0 || c.status.ImageID == "" {
			continue
		}
		if slices.ContainsFunc(built[own.Image], func(d digest.Digest) bool {
			return strings.HasSuffix(c.status.ImageID, d.String()) || strings.HasSuffix(c.spec.Image, "@"+d.String())
		}) {
			continue
		}
		return &problem{cause: causeWrongImage, pod: pod, container: c.spec.Name,
			reason: rewritten(pod, own, c.spec) + ", which is not the image that was built",
			advice: adviceRewritten(pod)}
	}
	return nil
}

// wrongImage finds a container that runs something other than what was built under its image's name.
func wrongImage(pod *corev1.Pod, built map[string][]digest.Digest) *problem {
	for _, c := range containers(pod) {
		want, id := built[c.spec.Image], c.status.ImageID
		if len(want) == 0 || id == "" || isImage(id, c.spec.Image, want) {
			continue
		}
		return &problem{cause: causeWrongImage, pod: pod, container: c.spec.Name,
			reason: fmt.Sprintf("container %s on %s runs %s, which is not the %s that was built", c.spec.Name, pod.Spec.NodeName, id, c.spec.Image),
			advice: "something else gave that name to another image on the node: remove it there, delete the pod and deploy again"}
	}
	return nil
}

// isImage reads an imageID, which is the config's digest for an image that was only ever imported,
// and otherwise any one of the repository digests that the node knows for the same config.
func isImage(id, ref string, want []digest.Digest) bool {
	repository, sum, named := strings.Cut(id, "@")
	if !named {
		sum = id[strings.LastIndexByte(id, '/')+1:]
	}
	if slices.Contains(want, digest.Digest(sum)) {
		return true
	}
	if !named {
		return false
	}
	if strings.Contains(ref, "@") {
		return true // the runtime has verified the digest in the reference
	}
	// A digest from another repository may be that of a copy of the built image, so it proves nothing.
	if colon := strings.LastIndexByte(ref, ':'); colon > strings.LastIndexByte(ref, '/') {
		ref = ref[:colon]
	}
	return !strings.HasSuffix("/"+repository, "/"+ref)
}
