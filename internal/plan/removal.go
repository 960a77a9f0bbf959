package plan

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Removal is what is known about the objects that pruning or `down` may delete.
type Removal struct {
	Owner manifest.Owner
	// Kubectl is passed on to each Decision.
	Kubectl string
	// Volumes allows the deletion of volumes.
	Volumes bool
	// HookSecrets keeps the Secrets that are Helm hooks. Charts render one only at the install, or while lookup
	// does not find it, and count on Helm never to prune it.
	HookSecrets bool
	// Needed is what kept releases or live pods use.
	Needed map[manifest.Key]bool
	// Pods are the live pods, for `down`. If that keeps more than volumes, it also keeps what the remaining pods use.
	Pods    []corev1.Pod
	Storage Storage
	// Blocked has the reason for each object that the user may not read, check or delete.
	Blocked map[manifest.Ref]string
}

// Storage is what is known about the claims and PersistentVolumes that a deletion could reach.
type Storage struct {
	// Owned has, for each object, the volumes that the garbage collector would delete along with it.
	Owned map[types.UID][]*manifest.Object
	// Foreign are the claims that come from no app's manifests, and so may be an operator's.
	Foreign []*manifest.Object
	Gaps    []Gap
}

// Gap is something about volumes or their owners that could not be read.
type Gap struct {
	// Namespace is empty if the gap concerns only cluster-scoped owners.
	Namespace string
	// Claims is set if the claims themselves could not be listed.
	Claims bool
	Reason string
}

// IsCustom reports whether the kind is not one of Kubernetes' own, so that an operator may act on its deletion.
func IsCustom(key manifest.Key) bool { return !scheme.Scheme.IsGroupRegistered(key.Group) }

// mayManageVolumes is true of a custom resource, unless its kind is known to have nothing to do with volumes.
func mayManageVolumes(key manifest.Key) bool {
	traits := key.Traits()
	return IsCustom(key) && !traits.NoVolumes && traits.Effect != manifest.RoutesTraffic
}

// MakesClaims reports whether the object is a StatefulSet with claim templates.
func MakesClaims(object *manifest.Object) bool {
	return manifest.KeyOf(object).Is(manifest.StatefulSet) && len(claimTemplates(object)) > 0
}

func isVolume(key manifest.Key) bool { return key.Is(manifest.Claim, manifest.Volume) }

// Decide gives a verdict on each of the live objects that is the owner's, and on those that could not be read.
func (r Removal) Decide(live manifest.Set) Decisions {
	decided := map[manifest.Key]Decision{}
	for key, object := range live {
		if !key.Shared() && r.Owner.Owns(object) {
			decided[key] = r.judge(object)
		}
	}
	for ref, reason := range r.Blocked {
		if d, judged := decided[ref.Key]; live[ref.Key] == nil || (judged && d.Verdict == Delete) {
			decided[ref.Key] = Decision{Ref: ref, Live: live[ref.Key], Verdict: Unchecked, Reason: reason}
		}
	}
	decisions := r.withDependents(keepGenerated(r.keepNeeded(sortDecisions(slices.Collect(maps.Values(decided))))))
	for i := range decisions {
		decisions[i].Kubectl = r.Kubectl
	}
	return decisions
}

// keepNeeded also keeps what the kept objects reach, so that they go on working.
func (r Removal) keepNeeded(decided Decisions) Decisions {
	roots := decided.With(HoldsData, KeptByPolicy, Unchecked).Objects()
	if decided.Partial() {
		roots = append(roots, r.remainingPods(decided.With(Delete).Objects())...)
	}
	g := newGraph(decided.Objects(), nil)
	for _, owner := range decided.Objects() { // An owner may be several objects away from its volume.
		for _, volume := range r.Storage.Owned[owner.GetUID()] {
			if kept := g.objects[manifest.KeyOf(volume)]; kept != nil {
				g.node(kept).links = append(g.node(kept).links, link{to: manifest.KeyOf(owner), relation: needs})
			}
		}
	}
	users, decisions := g.reach(roots, needs|selectedBy), slices.Clone(decided)
	for i, d := range decisions {
		if user, used := users[d.Key]; used && d.Verdict == Delete {
			decisions[i] = Decision{Ref: d.Ref, Live: d.Live, Verdict: NeededByKept, Reason: user.String() + " stays, and needs it"}
		}
	}
	return decisions
}

// Phases splits the deletions into first and last. finalized lists the custom resources in first that have
// finalizers. last has what those need, since no finalizer would run once their operator was deleted.
func (ds Decisions) Phases() (first, finalized, last Decisions) {
	deleted := ds.With(Delete)
	held := slices.Clone(deleted)
	for i, d := range deleted {
		if IsCustom(d.Key) && len(d.Live.GetFinalizers()) > 0 {
			held[i].Verdict, finalized = HoldsData, append(finalized, d)
		}
	}
	for i, d := range (Removal{}).keepNeeded(held) {
		if d.Verdict == NeededByKept {
			last = append(last, deleted[i])
		} else {
			first = append(first, deleted[i])
		}
	}
	return first, finalized, last
}

// remainingPods are those that outlive the deleted objects, such as an operator's.
func (r Removal) remainingPods(deleted []*manifest.Object) (pods []*manifest.Object) {
	for _, pod := range r.Pods {
		gone := slices.ContainsFunc(deleted, func(o *manifest.Object) bool { return o.GetUID() == pod.UID || PodOf(&pod, o) })
		if !gone && pod.Labels[manifest.RoleLabel] == "" { // A hook's pod is deleted too.
			pods = append(pods, podObject(pod))
		}
	}
	return pods
}

// PodOf reports whether the workload made the pod. Labels alone would also match another workload's pods.
func PodOf(pod *corev1.Pod, workload *manifest.Object) bool {
	controller := metav1.GetControllerOf(pod)
	if controller == nil || pod.Namespace != workload.GetNamespace() {
		return false
	}
	if controller.UID != workload.GetUID() && !strings.HasPrefix(controller.Name, workload.GetName()+"-") {
		return false
	}
	selector := manifest.PodSelector(workload)
	return selector != nil && selector.Matches(labels.Set(pod.Labels))
}

const generatedReason = "it has the values that the charts generated, and the app's data may need any password among them"

func holdsGenerated(live *manifest.Object) bool {
	return live != nil && live.GetLabels()[manifest.RoleLabel] == manifest.GeneratedRole
}

// keepGenerated keeps the generated values for as long as a volume or a workload stays.
func keepGenerated(decided Decisions) Decisions {
	decisions := slices.Clone(decided)
	stays := decided.Partial() || slices.ContainsFunc(decided.Kept(), func(d Decision) bool { return isVolume(d.Key) })
	for i, d := range decisions {
		if stays && d.Verdict == Delete && holdsGenerated(d.Live) {
			decisions[i].Verdict, decisions[i].Reason = NeededByKept, generatedReason
		}
	}
	return decisions
}

func sortDecisions(ds Decisions) Decisions {
	return slices.SortedFunc(slices.Values(ds), func(a, b Decision) int { return manifest.Compare(a.Key, b.Key) })
}

func (r Removal) judge(live *manifest.Object) Decision {
	d := Decision{Ref: manifest.RefOf(live), Live: live}
	risk := r.dataAtRisk(live)
	gap, unchecked := r.Storage.gapFor(live)
	switch {
	case r.Needed[d.Key]:
		d.Verdict, d.Reason = StillNeeded, "a kept release or a running pod uses it"
	case strings.EqualFold(strings.TrimSpace(live.GetAnnotations()[manifest.KeepAnnotation]), "keep"):
		d.Verdict, d.Reason = KeptByPolicy, "it has "+manifest.KeepAnnotation+": keep"
	case r.HookSecrets && d.Is(manifest.Secret) && manifest.IsHelmHook(live):
		d.Verdict, d.Reason = HoldsData, "it is a Helm hook's Secret, which a chart may render only once"
	case holdsGenerated(live) && !r.Volumes:
		d.Verdict, d.Reason = HoldsData, generatedReason
	case isVolume(d.Key) && !r.Volumes:
		d.Verdict, d.Reason = HoldsData, "it holds data"
	case risk != "" && !r.Volumes:
		d.Verdict, d.Reason = HoldsData, risk
	case unchecked && (mayManageVolumes(d.Key) || (MakesClaims(live) && gap.Claims)):
		d.Verdict, d.Reason = Unchecked, "it may own a volume, and "+gap.Reason
	default:
		// Workloads and Services must take their pods and EndpointSlices along.
		d.Reason, d.Orphan = risk, unchecked && !d.RunsPods() && !d.Is(manifest.Service) && !isVolume(d.Key)
	}
	return d
}

// dataAtRisk says how deleting the object would or may delete a volume, or returns "".
func (r Removal) dataAtRisk(live *manifest.Object) string {
	key := manifest.KeyOf(live)
	if owned := r.Storage.Owned[live.GetUID()]; len(owned) > 0 {
		return "deleting it would delete " + locateAll(owned)
	}
	if field(live, "spec", "persistentVolumeClaimRetentionPolicy", "whenDeleted") == "Delete" {
		return "deleting it would delete its claims (whenDeleted: Delete)"
	}
	if !mayManageVolumes(key) && !MakesClaims(live) {
		return ""
	}
	for _, finalizer := range live.GetFinalizers() {
		if finalizer != "orphan" && finalizer != "foregroundDeletion" { // These two are the garbage collector's own.
			return "its finalizer " + finalizer + " may delete volumes"
		}
	}
	if labelled := r.Storage.labelledWith(key); len(labelled) > 0 {
		return "its operator may delete " + locateAll(labelled) + ", labelled with its name"
	}
	return ""
}

// labelledWith finds the claims that have a custom resource's name as a label's value. Some operators
// delete claims by such a label, with neither an owner reference nor a finalizer.
func (s Storage) labelledWith(key manifest.Key) (claims []*manifest.Object) {
	for _, claim := range s.Foreign {
		if !mayManageVolumes(key) || (key.Namespace != "" && key.Namespace != claim.GetNamespace()) {
			continue
		}
		for label, value := range claim.GetLabels() {
			if _, shipits := (manifest.Owner{}).Labels()[label]; value == key.Name && !shipits {
				claims = append(claims, claim)
				break
			}
		}
	}
	return claims
}

// gapFor finds a gap that may hide a volume of the object's. An object in a namespace can own only what
// is in that namespace, and a cluster-scoped one can own anything.
func (s Storage) gapFor(live *manifest.Object) (Gap, bool) {
	for _, gap := range s.Gaps {
		if live.GetNamespace() == "" || live.GetNamespace() == gap.Namespace {
			return gap, true
		}
	}
	return Gap{}, false
}

func locateAll(objects []*manifest.Object) string {
	const most = 3
	var names []string
	for _, object := range objects {
		names = append(names, Locate(manifest.KeyOf(object)))
	}
	slices.Sort(names)
	if len(names) > most {
		names = append(names[:most], "and more")
	}
	return strings.Join(names, ", ")
}

// withDependents adds the volumes that shipit does not delete itself, and that go with an object which it does.
func (r Removal) withDependents(decided Decisions) Decisions {
	all := slices.Clone(decided)
	for _, owner := range decided.With(Delete) {
		add := func(volumes []*manifest.Object, reason string) {
			for _, volume := range volumes {
				if ref := manifest.RefOf(volume); !slices.ContainsFunc(all, func(d Decision) bool { return d.Key == ref.Key }) {
					all = append(all, Decision{Ref: ref, Live: volume, Verdict: Dependent, Reason: reason + owner.String()})
				}
			}
		}
		add(r.Storage.Owned[owner.Live.GetUID()], "deleted along with ")
		add(r.Storage.labelledWith(owner.Key), "may be deleted by the operator of ")
	}
	return sortDecisions(all)
}
