package rollout

import (
	"context"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// confirmConfig checks a missing ConfigMap, Secret or key with the API server. The kubelet's error
// stays until it next tries, which can be minutes after the object was created.
func (w *waiter) confirmConfig(ctx context.Context, p *problem) bool {
	now := w.seen.now
	asked, again := w.confirmed[p.pod.UID]
	if again && now.Sub(asked) < retryGrace {
		return false
	}
	w.confirmed[p.pod.UID] = now
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	for _, use := range manifest.ConfigUses(&p.pod.Spec) {
		if use.Optional {
			continue
		}
		name := use.Kind.Kind + " " + *use.Name
		keys, err := w.cluster.configKeys(ctx, use.Key(p.pod.Namespace))
		switch {
		case apierrors.IsNotFound(err):
			p.reason = name + ", which its pods need, does not exist"
			return true
		case err != nil:
			return again // the kubelet has had time for another try
		}
		for _, key := range use.Keys {
			if !slices.Contains(keys, key) {
				p.reason = name + " has no key " + key + ", which its pods need"
				return true
			}
		}
	}
	return false
}

func (c *cluster) configKeys(ctx context.Context, key manifest.Key) ([]string, error) {
	if key.Is(manifest.Secret) {
		secret, err := c.core.Secrets(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return slices.Collect(maps.Keys(secret.Data)), nil
	}
	configMap, err := c.core.ConfigMaps(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return slices.AppendSeq(slices.Collect(maps.Keys(configMap.Data)), maps.Keys(configMap.BinaryData)), nil
}
