package harness

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const causeKey = "kubernetes.io/change-cause"

// ReplicaSets are a Deployment's, oldest revision first.
func (a *App) ReplicaSets(deployment string) []appsv1.ReplicaSet {
	a.t.Helper()
	sets := list(a, Cluster(a.t).Apps.ReplicaSets(a.Namespace).List, "").Items
	sets = slices.DeleteFunc(sets, func(set appsv1.ReplicaSet) bool { return !ownedBy(&set, "deployment", deployment) })
	slices.SortFunc(sets, func(x, y appsv1.ReplicaSet) int { return cmp.Compare(revisionOf(x), revisionOf(y)) })
	return sets
}

func revisionOf(set appsv1.ReplicaSet) int {
	number, _ := strconv.Atoi(set.Annotations["deployment.kubernetes.io/revision"])
	return number
}

func ownedBy(object metav1.Object, kind, name string) bool {
	owner := metav1.GetControllerOf(object)
	return owner != nil && strings.EqualFold(owner.Kind, kind) && owner.Name == name
}

// Causes is what `kubectl rollout history` lists, oldest revision first, for a Deployment ("api"),
// "statefulset/NAME" or "daemonset/NAME".
func (a *App) Causes(workload string) (causes []string) {
	a.t.Helper()
	kind, name, other := strings.Cut(workload, "/")
	if !other || kind == "deployment" {
		for _, set := range a.ReplicaSets(cmp.Or(name, kind)) {
			causes = append(causes, set.Annotations[causeKey])
		}
		return causes
	}
	revisions := list(a, Cluster(a.t).Apps.ControllerRevisions(a.Namespace).List, "").Items
	slices.SortFunc(revisions, func(x, y appsv1.ControllerRevision) int { return cmp.Compare(x.Revision, y.Revision) })
	for _, revision := range revisions {
		if ownedBy(&revision, kind, name) {
			causes = append(causes, revision.Annotations[causeKey])
		}
	}
	return causes
}

// Image is that of a Deployment's first container.
func (a *App) Image(deployment string) string {
	a.t.Helper()
	return a.Deployment(deployment).Spec.Template.Spec.Containers[0].Image
}

// Tag is the tag of Image.
func (a *App) Tag(deployment string) string {
	a.t.Helper()
	image, _, _ := strings.Cut(a.Image(deployment), "@")
	return image[strings.LastIndex(image, ":")+1:]
}

// Pods are those with the label app=SERVICE that are not terminating, by name.
func (a *App) Pods(service string) []corev1.Pod {
	a.t.Helper()
	return a.livePods("app=" + service)
}

func (a *App) livePods(selector string) []corev1.Pod {
	a.t.Helper()
	pods := list(a, Cluster(a.t).Core.Pods(a.Namespace).List, selector).Items
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}

// PodIDs tell whether the services' Pods were replaced, even by others of the same names.
func (a *App) PodIDs(services ...string) (ids []string) {
	a.t.Helper()
	for _, service := range services {
		for _, pod := range a.Pods(service) {
			ids = append(ids, pod.Name+" "+string(pod.UID))
		}
	}
	return ids
}

// State is equal at two times if no Deployment, ReplicaSet, ConfigMap or pod of the namespace was
// made, changed or removed between them. Changes of status do not count.
func (a *App) State() (state []string) {
	a.t.Helper()
	cluster := Cluster(a.t)
	for _, d := range list(a, cluster.Apps.Deployments(a.Namespace).List, "").Items {
		state = append(state, fmt.Sprint("deployment ", d.Name, " ", d.Generation, " ", d.Labels))
	}
	for _, set := range list(a, cluster.Apps.ReplicaSets(a.Namespace).List, "").Items {
		state = append(state, fmt.Sprint("replicaset ", set.Name, " ", set.Annotations[causeKey]))
	}
	for _, config := range list(a, cluster.Core.ConfigMaps(a.Namespace).List, "").Items {
		if config.Name != "kube-root-ca.crt" { // A controller adds it to a new namespace, in its own time.
			state = append(state, fmt.Sprint("configmap ", config.Name, " ", config.ResourceVersion))
		}
	}
	for _, pod := range a.livePods("") {
		state = append(state, fmt.Sprint("pod ", pod.Name, " ", pod.UID))
	}
	return state
}

// Page is what all of a service's Pods serve on port 8080, trimmed. They must be running and agree.
func (a *App) Page(service string) string {
	a.t.Helper()
	return a.Get(service, "/")
}

// Get is Page for another path.
func (a *App) Get(service, path string) string {
	a.t.Helper()
	var pages []string
	for _, pod := range a.Pods(service) {
		if pod.Status.Phase != corev1.PodRunning {
			a.t.Fatalf("pod %s is %s", pod.Name, pod.Status.Phase)
		}
		page, err := Fetch(pod, path)
		// With no readiness probe, a pod is ready a moment before it listens.
		for tries := 0; err != nil && tries < 50; tries++ {
			time.Sleep(100 * time.Millisecond)
			page, err = Fetch(pod, path)
		}
		Check(a.t, err)
		pages = append(pages, page)
	}
	pages = slices.Compact(pages)
	if len(pages) != 1 {
		a.t.Fatalf("the pods of %s serve %q, want one page", service, pages)
	}
	return pages[0]
}

// AwaitPage waits until all of a service's Pods serve this page.
func (a *App) AwaitPage(service, want string) {
	a.t.Helper()
	Eventually(a.t, service+" to serve "+want, func() bool {
		pods := a.Pods(service)
		return len(pods) > 0 && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
			page, err := Fetch(pod, "/")
			return err != nil || page != want
		})
	})
}

// HTTP reaches pods' addresses, whatever proxy the environment names.
var HTTP = &http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}

// Fetch makes one request to a pod's port 8080.
func Fetch(pod corev1.Pod, path string) (string, error) {
	if pod.Status.PodIP == "" {
		return "", fmt.Errorf("pod %s has no address", pod.Name)
	}
	response, err := HTTP.Get("http://" + pod.Status.PodIP + ":8080" + path)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("pod %s answers %s for %s", pod.Name, response.Status, path)
	}
	return strings.TrimSpace(string(body)), err
}
