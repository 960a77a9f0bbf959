package rollout

import (
	"context"
	"fmt"
)

// blamePullRecord rewords ErrImageNeverPull for an image that the node does have. From 1.35 the kubelet
// records pulls by image ID, and refuses the same image under a name by which it was not pulled.
func (w *waiter) blamePullRecord(ctx context.Context, p *problem) *problem {
	if p.cause != causeImage || p.pod == nil || w.opts.HasImage == nil {
		return p
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	for _, c := range containers(p.pod) {
		waiting, node := c.status.State.Waiting, p.pod.Spec.NodeName
		if c.spec.Name != p.container || waiting == nil || waiting.Reason != "ErrImageNeverPull" {
			continue
		}
		if has, err := w.opts.HasImage(ctx, node, c.spec.Image); has && err == nil {
			refused := *p
			refused.reason = fmt.Sprintf("image %s is on %s, but its kubelet refuses it (ErrImageNeverPull), "+
				"as Kubernetes 1.35 and later do if the same image was once pulled under another name", c.spec.Image, node)
			refused.advice = "change the image's ID by adding any LABEL to the Dockerfile, " +
				"or set imagePullCredentialsVerificationPolicy: NeverVerify in the kubelet's configuration"
			return &refused
		}
	}
	return p
}
