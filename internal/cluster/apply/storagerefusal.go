package apply

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

const (
	selectorField  = "spec.selector"
	templatesField = "spec.volumeClaimTemplates"
	sizeField      = "spec.resources.requests.storage"
)

// liveAndWanted converts both sides of a change to their API type.
func liveAndWanted[T any](change plan.Change) (live, wanted *T, ok bool) {
	if change.Live == nil {
		return nil, nil, false
	}
	live, liveErr := manifest.As[T](change.Live)
	wanted, wantedErr := manifest.As[T](change.Wanted)
	return live, wanted, liveErr == nil && wantedErr == nil
}

// changedFields names the immutable fields behind a cause. For a StatefulSet or a claim, the server names only "spec".
func changedFields(change plan.Change, cause metav1.StatusCause) []string {
	var fields []string
	switch {
	case cause.Field == "spec" && change.Is(manifest.StatefulSet):
		fields = changedInStatefulSet(change, cause)
	case cause.Field == "spec" && change.Is(manifest.Claim):
		fields = changedInClaim(change)
	}
	if len(fields) == 0 {
		return []string{cause.Field}
	}
	return fields
}

func changedInStatefulSet(change plan.Change, cause metav1.StatusCause) []string {
	liveSet, wantedSet, ok := liveAndWanted[appsv1.StatefulSet](change)
	if !ok {
		return nil
	}
	live, wanted := liveSet.Spec, wantedSet.Spec
	const defaultHistoryLimit = 10
	historyLimitMayChange := strings.Contains(cause.Message, "'revisionHistoryLimit'") // the message lists those that may
	return trueKeys(map[string]bool{
		selectorField:              differ(live.Selector, wanted.Selector),
		"spec.serviceName":         live.ServiceName != wanted.ServiceName,
		"spec.podManagementPolicy": live.PodManagementPolicy != cmp.Or(wanted.PodManagementPolicy, appsv1.OrderedReadyPodManagement),
		templatesField:             !slices.EqualFunc(live.VolumeClaimTemplates, wanted.VolumeClaimTemplates, sameTemplate),
		"spec.revisionHistoryLimit": !historyLimitMayChange &&
			ptr.Deref(live.RevisionHistoryLimit, defaultHistoryLimit) != ptr.Deref(wanted.RevisionHistoryLimit, defaultHistoryLimit),
	})
}

// sameTemplate ignores what the server fills in.
func sameTemplate(a, b corev1.PersistentVolumeClaim) bool {
	a.Spec.VolumeMode = cmp.Or(a.Spec.VolumeMode, ptr.To(corev1.PersistentVolumeFilesystem))
	b.Spec.VolumeMode = cmp.Or(b.Spec.VolumeMode, ptr.To(corev1.PersistentVolumeFilesystem))
	return !differ(a.ObjectMeta, b.ObjectMeta) && !differ(a.Spec, b.Spec)
}

// changedInClaim skips the fields that the manifest leaves to the cluster. A bound claim's size has its own refusal.
func changedInClaim(change plan.Change) []string {
	liveClaim, wantedClaim, ok := liveAndWanted[corev1.PersistentVolumeClaim](change)
	if !ok {
		return nil
	}
	live, wanted := liveClaim.Spec, wantedClaim.Spec
	return trueKeys(map[string]bool{
		"spec.accessModes":      differ(live.AccessModes, wanted.AccessModes),
		"spec.selector":         differ(live.Selector, wanted.Selector),
		"spec.storageClassName": wanted.StorageClassName != nil && differ(live.StorageClassName, wanted.StorageClassName),
		"spec.volumeMode":       wanted.VolumeMode != nil && differ(live.VolumeMode, wanted.VolumeMode),
		"spec.volumeName":       wanted.VolumeName != "" && live.VolumeName != wanted.VolumeName,
		"spec.dataSource":       wanted.DataSource != nil && differ(live.DataSource, wanted.DataSource),
		sizeField:               liveClaim.Status.Phase != corev1.ClaimBound && differ(live.Resources, wanted.Resources),
	})
}

func differ(a, b any) bool { return !equality.Semantic.DeepEqual(a, b) }

func trueKeys(set map[string]bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(set)), func(key string) bool { return !set[key] })
}

// adviseOnStatefulSet advises --cascade=orphan, since a plain deletion takes the claims along with whenDeleted: Delete.
func (c Client) adviseOnStatefulSet(change plan.Change, fields []string, remove string) (advice []string) {
	if live, wanted, ok := liveAndWanted[appsv1.StatefulSet](change); ok {
		advice = c.describeExistingClaims(live, wanted)
	}
	if slices.Contains(fields, selectorField) {
		advice = append(advice, "a new StatefulSet adopts only the pods that its selector matches, so the old pods have to be deleted too")
	}
	return append(advice, "change it back, or delete only the StatefulSet before the next deploy, which keeps its pods and claims: "+
		remove+" --cascade=orphan")
}

// describeExistingClaims says what new templates mean for the claims that exist, which no StatefulSet ever changes.
func (c Client) describeExistingClaims(live, wanted *appsv1.StatefulSet) (lines []string) {
	for _, old := range live.Spec.VolumeClaimTemplates {
		claims := old.Name + "-" + live.Name + "-N"
		at := slices.IndexFunc(wanted.Spec.VolumeClaimTemplates, func(t corev1.PersistentVolumeClaim) bool { return t.Name == old.Name })
		if at < 0 {
			lines = append(lines, fmt.Sprintf("the existing claims %s keep their data, but the pods would no longer mount them", claims))
			continue
		}
		template := wanted.Spec.VolumeClaimTemplates[at]
		before, after := old.Spec.Resources.Requests.Storage(), template.Spec.Resources.Requests.Storage()
		switch {
		case after.Cmp(*before) > 0:
			patch := fmt.Sprintf(`patch pvc %s -p '{"spec":{"resources":{"requests":{"storage":"%s"}}}}'`, claims, after)
			lines = append(lines, fmt.Sprintf("the existing claims keep their old size, %s; if their StorageClass allows expansion, "+
				"grow each with: %s", before, c.Cluster.Kubectl(live.Namespace, patch)))
		case after.Cmp(*before) < 0:
			lines = append(lines, fmt.Sprintf("the existing claims %s keep their old size, %s: a claim cannot shrink", claims, before))
		case differ(old.ObjectMeta, template.ObjectMeta):
			lines = append(lines, fmt.Sprintf("the labels or annotations of the template %s have changed: keep versions out of them", old.Name))
		case !sameTemplate(old, template):
			lines = append(lines, fmt.Sprintf("the existing claims %s keep their size and settings: only new claims follow the template", claims))
		}
	}
	return lines
}

func hasNoVolume(change plan.Change) bool {
	live, _, ok := liveAndWanted[corev1.PersistentVolumeClaim](change)
	return ok && live.Status.Phase == corev1.ClaimPending && live.Spec.VolumeName == ""
}

func isShrinking(cause metav1.StatusCause) bool {
	return cause.Field == sizeField && cause.Type == metav1.CauseTypeForbidden
}

func adviseOnShrinking(change plan.Change) []string {
	return []string{"a claim cannot shrink: ask for " + requestedSize(change.Live) +
		" again, or add a smaller claim with a new name and copy the data"}
}

func requestedSize(claim *manifest.Object) string {
	if claim != nil {
		if typed, err := manifest.As[corev1.PersistentVolumeClaim](claim); err == nil {
			return typed.Spec.Resources.Requests.Storage().String()
		}
	}
	return "the old size"
}
