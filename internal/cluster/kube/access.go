package kube

import (
	"context"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
)

// Allows asks the API server whether the user has a permission, which changes nothing in the cluster. The
// resource is written as kubectl takes it: deployments.apps, pods/log.
func (c *Cluster) Allows(ctx context.Context, namespace, verb, resource string) (bool, error) {
	client, err := authorizationclient.NewForConfigAndClient(c.Config, c.HTTP)
	if err != nil {
		return false, err
	}
	name, subresource, _ := strings.Cut(resource, "/")
	parsed := schema.ParseGroupResource(name)
	review, err := client.SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
		Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
			Namespace: namespace, Verb: verb, Group: parsed.Group, Resource: parsed.Resource, Subresource: subresource,
		}},
	}, metav1.CreateOptions{})
	return err == nil && review.Status.Allowed, err
}
