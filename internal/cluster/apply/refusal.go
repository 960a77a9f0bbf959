package apply

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

// causesOf lists the fields that make an object invalid.
func causesOf(err error) []metav1.StatusCause {
	var status apierrors.APIStatus
	if !apierrors.IsInvalid(err) || !errors.As(err, &status) || status.Status().Details == nil {
		return nil
	}
	return status.Status().Details.Causes
}

// refusal turns the API server's error into a message that names the fields, with advice if the cause is known.
func (c Client) refusal(change plan.Change, err error) error {
	causes := causesOf(err)
	if len(causes) == 0 {
		return fmt.Errorf("the cluster refuses %s: %w%s", change.Key, err, indented(adviseOnStatus(change, err)))
	}
	var lines, immutable []string
	for _, cause := range causes {
		if !isImmutable(cause) {
			lines = append(lines, cause.Field+": "+cause.Message)
			continue
		}
		// The server's own text quotes the field's whole value, or does not name the field at all.
		for _, field := range changedFields(change, cause) {
			lines = append(lines, field+": cannot be changed (field is immutable)")
			immutable = append(immutable, field)
		}
	}
	var advice []string
	switch {
	case len(immutable) > 0:
		advice = c.adviseOnImmutable(change, immutable)
	case change.Is(manifest.Claim) && slices.ContainsFunc(causes, isShrinking):
		advice = adviseOnShrinking(change)
	default:
		advice = adviseOnKeptFields(change, causes)
	}
	return fmt.Errorf("the cluster refuses %s:%s", change.Key, indented(append(lines, advice...)))
}

func indented(lines []string) (text string) {
	for _, line := range lines {
		text += "\n  " + line
	}
	return text
}

// immutablePhrases are how the API server and the usual CRD rules say that a field cannot change. A cause has no
// type for that.
var immutablePhrases = []string{
	"immutable", "may not change", "cannot change", "updates to statefulset spec", "updates to parameters are forbidden",
	"updates to provisioner are forbidden", "updates to reclaimPolicy are forbidden", "may not be changed in an update",
}

func isImmutable(cause metav1.StatusCause) bool {
	// An invalid value is quoted ahead of the reason, and could itself hold one of the phrases.
	reason := cause.Message
	if at := strings.LastIndex(reason, `": `); at >= 0 && cause.Type == metav1.CauseTypeFieldValueInvalid {
		reason = reason[at:]
	}
	return slices.ContainsFunc(immutablePhrases, func(phrase string) bool { return strings.Contains(reason, phrase) })
}

// adviseOnStatus is for the refusals that name no field.
func adviseOnStatus(change plan.Change, err error) []string {
	switch {
	case strings.Contains(err.Error(), "duplicate entries for key"):
		return []string{"`kubectl apply` accepts duplicates, but a server-side apply does not: keep one of the entries"}
	case change.Is(manifest.Claim) && apierrors.IsForbidden(err) && strings.Contains(err.Error(), "can be resized"):
		return []string{"ask for " + requestedSize(change.Live) + " again, or set allowVolumeExpansion on its StorageClass"}
	}
	return nil
}

// adviseOnKeptFields is for a refusal that can come from a field which another controller has set on the live object:
// two fields that exclude each other, or two list entries with one name. A value that is wrong in itself is the
// manifest's, since the server has accepted the live one.
func adviseOnKeptFields(change plan.Change, causes []metav1.StatusCause) []string {
	managers := manifest.Controllers(change.Live, "spec")
	conflict := slices.ContainsFunc(causes, func(cause metav1.StatusCause) bool {
		return cause.Type == metav1.CauseTypeForbidden || cause.Type == metav1.CauseTypeFieldValueDuplicate ||
			cause.Type == metav1.CauseTypeFieldValueNotFound || strings.Contains(cause.Message, "may not be specified")
	})
	if len(managers) == 0 || !conflict {
		return nil
	}
	return []string{fmt.Sprintf("the live object also has fields from %s, which shipit keeps: "+
		"if they are the cause, remove them with kubectl edit", strings.Join(managers, ", "))}
}

// deletionCosts says what is lost by deleting an object so that a deploy creates it anew. Only these kinds are known
// to hold no data, so no other kind's deletion is ever advised.
var deletionCosts = map[schema.GroupKind]string{
	manifest.Deployment:            stopsPods,
	manifest.DaemonSet:             stopsPods,
	manifest.ReplicaSet:            stopsPods,
	manifest.ReplicationController: stopsPods,
	manifest.Service:               "which cuts its traffic until then, and can change its addresses",
	manifest.StorageClass:          "which leaves its volumes as they are",
	manifest.PriorityClass:         "which leaves running pods as they are",
	{Group: "rbac.authorization.k8s.io", Kind: "RoleBinding"}:        revokesRights,
	{Group: "rbac.authorization.k8s.io", Kind: "ClusterRoleBinding"}: revokesRights,
	{Group: "networking.k8s.io", Kind: "IngressClass"}:               "which can cut its Ingresses' traffic until then",
}

const (
	stopsPods     = "which stops its pods until then, and drops their emptyDir and ephemeral volumes"
	revokesRights = "which revokes its rights until then"
)

func (c Client) adviseOnImmutable(change plan.Change, fields []string) (advice []string) {
	if managers := change.Takeover().From(); len(managers) > 0 {
		advice = append(advice, fmt.Sprintf("fields that %s set are removed unless the manifest has them: "+
			"if this is one, add it to the manifest", strings.Join(managers, ", ")))
	}
	remove := c.Cluster.Kubectl(change.Namespace, "delete "+change.String())
	cost, holdsNoData := deletionCosts[change.GroupKind()]
	switch {
	case holdsNoData:
		return append(advice, "change it back, or delete the object before the next deploy, "+cost+": "+remove)
	case change.Is(manifest.StatefulSet):
		return append(advice, c.adviseOnStatefulSet(change, fields, remove)...)
	case change.Is(manifest.ConfigMap, manifest.Secret):
		return append(advice, "change it back, or give the object a new name: deleting it loses any value that is not in the manifest")
	case change.Is(manifest.Claim) && hasNoVolume(change):
		return append(advice, "the claim has no volume yet, and so no data: change it back, or delete it while it is still Pending: "+remove)
	case change.Is(manifest.Claim, manifest.Volume):
		return append(advice, "change it back, or add one with a new name and copy the data: deleting this one can delete its data")
	case change.Is(manifest.CRD):
		return append(advice, "change it back: deleting a CRD deletes every object of its kind")
	}
	return append(advice, "change it back, or back up the object's data before you replace it: deleting it can delete that data")
}
