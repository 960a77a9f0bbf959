package kube

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

// ResourceWithWarnings is like Resource, and calls warn with the API server's warnings, prefixed by the subject that
// the requests are about. The server repeats a warning for each dry run and write; warn gets it only the first time.
func (c *Cluster) ResourceWithWarnings(
	ctx context.Context, gvk schema.GroupVersionKind, namespace, subject string, warn func(string),
) (dynamic.ResourceInterface, error) {
	config := rest.CopyConfig(c.Config)
	config.WarningHandler = warningHandler(func(text string) {
		if _, repeated := c.warnings.LoadOrStore([3]string{namespace, subject, text}, true); !repeated {
			warn(subject + ": " + text)
		}
	})
	client, err := dynamic.NewForConfigAndClient(config, c.HTTP)
	if err != nil {
		return nil, err
	}
	return c.resourceOf(ctx, client, gvk, namespace)
}

type warningHandler func(text string)

// HandleWarningHeader implements rest.WarningHandler. The API server's own warnings all have code 299.
func (h warningHandler) HandleWarningHeader(code int, _, text string) {
	if code == 299 && text != "" {
		h(text)
	}
}
