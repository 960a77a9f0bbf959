package filesync

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// container is one run of a container whose image is synced.
type container struct {
	pod      *corev1.Pod
	workload manifest.Key
	name, id string
	image    *image
	access
	// program is nil unless the image has `sync: restart`.
	program *program

	version                                 int // the container has all files up to this version
	connected, marked, warned, needsRestart bool
	// runFailed is never cleared, since the program may not have loaded the files of that sync.
	runFailed error
}

// update gives a container the files that it lacks, and restarts its program if that is due, if allowed returns nil.
func (s *Syncer) update(ctx context.Context, c *container, allowed func() error) error {
	due := c.needsRestart || c.version < c.image.version
	// A connection that was refused is tried again only when it is needed.
	if p := c.program; c.image.Built.Supervised && (p == nil || isClosed(p.ended) && (due || isClosed(p.attached))) {
		c.program = s.attach(c)
	}
	if !c.connected {
		s.cluster.connect(ctx, c)
		c.connected = true
	}
	if !due {
		return c.runFailed
	}
	if err := allowed(); err != nil {
		return err
	}
	var built map[string]*file
	if c.program != nil {
		if err := c.program.await(ctx, c.program.attached); err != nil {
			return fmt.Errorf("its program cannot be restarted: %w", err)
		}
		if built = c.image.built[c.program.architecture]; built == nil && len(c.image.built) > 0 {
			return fmt.Errorf("the image was not built for %s", c.program.architecture)
		}
	}
	// The working tree's files are newer than any built one.
	for _, files := range []map[string]*file{built, c.image.files} {
		if err := s.writeNewer(ctx, c, files); err != nil {
			return err
		}
	}
	c.version, c.needsRestart = s.version, c.program != nil
	if script := c.image.Settings.Run; script != "" {
		if err := s.cluster.run(ctx, c, script); err != nil {
			c.runFailed = fmt.Errorf("`%s` failed: %w", script, err)
		}
	}
	if c.needsRestart {
		if err := c.program.restart(ctx); err != nil {
			return err
		}
		c.needsRestart = false
	}
	return c.runFailed
}

// writeNewer writes those of the files that a container lacks.
func (s *Syncer) writeNewer(ctx context.Context, c *container, all map[string]*file) error {
	files := slices.DeleteFunc(slices.Collect(maps.Values(all)), func(f *file) bool { return f.version <= c.version })
	if len(files) == 0 {
		return nil
	}
	// The mark comes before the first write, so that the next deploy replaces the pod however this process ends.
	if !c.marked {
		s.wrote.Store(true) // the label may be set even if the request fails
		if err := s.cluster.mark(ctx, c.pod); err != nil {
			return fmt.Errorf("marking it as synced: %w", err)
		}
		c.marked = true
	}
	return s.cluster.write(ctx, c, writesOf(files))
}

func (s *Syncer) findContainers() {
	known := s.containers
	s.containers = map[string]*container{}
	for _, i := range s.images {
		for _, workload := range i.workloads {
			for pod, name := range i.containersIn(s.podsOf(workload)) {
				if id := runningID(pod, name); id != "" {
					s.containers[id] = cmp.Or(known[id], &container{pod: pod, workload: manifest.KeyOf(workload), name: name, id: id, image: i})
				}
			}
		}
	}
	for id, c := range known {
		if s.containers[id] == nil && c.program != nil {
			c.program.detach() // so that the container ends with its program, whichever signal stops that
		}
	}
}

// checkWorkloads returns the reason why an image cannot be synced at all.
func (s *Syncer) checkWorkloads(i *image) error {
	if len(i.workloads) == 0 {
		return fmt.Errorf("%s is not in a container that keeps running", i.Built.Name)
	}
	return s.checkPods(i)
}

// checkPods returns the reason why a sync would not show in the pods of an image's workloads.
func (s *Syncer) checkPods(i *image) error {
	if i.Settings.Restart && !i.Built.Supervised {
		return fmt.Errorf("%s: `sync: restart` needs nodes with amd64 or arm64", i.Built.Name)
	}
	total := 0
	for _, workload := range i.workloads {
		pods, containers := s.podsOf(workload), 0
		for pod, name := range i.containersIn(pods) {
			// The kubelet may not start the container again for minutes.
			if status := statusOf(pod, name); status.State.Running == nil && status.RestartCount > 0 {
				return fmt.Errorf("pod %s has crashed, and waits to be restarted", pod.Name)
			}
			containers++
		}
		if len(pods) > 0 && containers == 0 { // as after `kubectl rollout undo`
			return fmt.Errorf("%s no longer runs %s", manifest.KeyOf(workload), i.Built.Ref)
		}
		total += containers
	}
	if total == 0 {
		return fmt.Errorf("no pod runs %s", i.Built.Ref)
	}
	return nil
}

// podsOf returns a workload's pods, except those that have failed or are being deleted.
func (s *Syncer) podsOf(workload *manifest.Object) (pods []*corev1.Pod) {
	selector := manifest.PodSelector(workload)
	for _, pod := range s.cluster.pods(workload.GetNamespace()) {
		owned := selector.Matches(labels.Set(pod.Labels)) && metav1.GetControllerOf(pod) != nil
		if owned && pod.DeletionTimestamp == nil && pod.Status.Phase != corev1.PodFailed {
			pods = append(pods, pod)
		}
	}
	return pods
}

// containersIn yields the pod and the name of each container that has this image.
func (i *image) containersIn(pods []*corev1.Pod) iter.Seq2[*corev1.Pod, string] {
	return func(yield func(*corev1.Pod, string) bool) {
		for _, pod := range pods {
			for _, c := range lasting(&pod.Spec) {
				if c.Image == i.Built.Ref && !yield(pod, c.Name) {
					return
				}
			}
		}
	}
}

// lasting returns the containers of a pod that keep running: its ordinary containers and its sidecars.
func lasting(spec *corev1.PodSpec) []corev1.Container {
	sidecars := slices.DeleteFunc(slices.Clone(spec.InitContainers), func(c corev1.Container) bool {
		return c.RestartPolicy == nil || *c.RestartPolicy != corev1.ContainerRestartPolicyAlways
	})
	return slices.Concat(spec.Containers, sidecars)
}

func statusOf(pod *corev1.Pod, name string) corev1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if status.Name == name {
			return status
		}
	}
	return corev1.ContainerStatus{}
}

// runningID is "" if the container does not run, or its pod is being deleted.
func runningID(pod *corev1.Pod, name string) string {
	status := statusOf(pod, name)
	if status.State.Running == nil || pod.DeletionTimestamp != nil {
		return ""
	}
	_, id, _ := strings.Cut(status.ContainerID, "://")
	return id
}
