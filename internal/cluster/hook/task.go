package hook

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
	"github.com/shipit-k8s/shipit/internal/config"
)

// taskRole differs from the role of a hook's pod, so that a deploy neither waits for a task nor deletes it.
const taskRole = "task"

// Task runs a one-off pod and deletes it, and returns its exit status. stdin may be nil. The output
// comes from the pod's log, since attaching would miss the first lines.
func (p *Pods) Task(ctx context.Context, task config.Task, stdin io.Reader, output func(string)) (int, error) {
	name := taskRole + " " + strings.ToLower(rand.Text()[:5])
	pod, _, err := p.podFor(name, config.Hook{From: task.From, Container: task.Container, Command: task.Command})
	if err != nil {
		return 0, err
	}
	pod.Labels, pod.Spec.ActiveDeadlineSeconds = p.Client.Owner.RoleLabels(taskRole), nil
	container := &pod.Spec.Containers[0]
	container.Stdin, container.StdinOnce, container.TTY = stdin != nil, stdin != nil, false

	pods := p.Client.Cluster.Core.Pods(pod.Namespace)
	defer func(name string) {
		deleting, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		_ = pods.Delete(deleting, name, metav1.DeleteOptions{}) // RemoveTasks tries again
	}(pod.Name)
	if pod, err = p.start(ctx, pod, nil); err != nil {
		return 0, err
	}
	following, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var feeding sync.WaitGroup
	if stdin != nil {
		feeding.Go(func() {
			if err := p.feed(following, pod, stdin); err != nil {
				stop(fmt.Errorf("passing standard input to its pod: %w", err))
			}
		})
	}
	err = p.follow(following, pod, output)
	interrupted := context.Cause(following)
	stop(nil)
	feeding.Wait()
	if err = cmp.Or(interrupted, err); err == nil {
		return 0, nil
	}
	if now, unread := pods.Get(ctx, pod.Name, metav1.GetOptions{}); unread == nil && interrupted == nil {
		if ended := hookStatus(now).State.Terminated; ended != nil && (ended.Reason == "Error" || ended.ExitCode == 0) {
			return int(ended.ExitCode), nil
		}
	}
	return 0, fmt.Errorf("the task failed: %w", err)
}

// feed copies stdin to the pod once it runs. A pod that ends without reading it all is no error.
func (p *Pods) feed(ctx context.Context, pod *corev1.Pod, stdin io.Reader) error {
	reaches := func(ctx context.Context, state func(corev1.ContainerState) bool) error {
		return wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
			now, err := p.Client.Cluster.Core.Pods(pod.Namespace).Get(ctx, pod.Name, metav1.GetOptions{})
			return err == nil && state(hookStatus(now).State), err
		})
	}
	if err := reaches(ctx, func(s corev1.ContainerState) bool { return s.Running != nil || s.Terminated != nil }); err != nil {
		return err
	}
	// With the output attached too, containerd would end the input as soon as the command closed its output.
	streams := remotecommand.StreamOptions{Stdin: stdin}
	_, err := podstream.Run(ctx, p.Client.Cluster.Config, pod, pod.Annotations[defaultContainer], nil, streams)
	if err == nil || errors.Is(err, podstream.ErrInput) || errors.Is(err, podstream.ErrCutShort) {
		return err
	}
	// A pod that has just ended refuses the request, and its status says so a moment later.
	reported, cancel := context.WithTimeout(ctx, stuckTimeout)
	defer cancel()
	if reaches(reported, func(s corev1.ContainerState) bool { return s.Terminated != nil }) == nil {
		return nil
	}
	return err
}

// RemoveTasks deletes the pods of tasks. A `shipit run` that is killed leaves its pod behind.
func (p *Pods) RemoveTasks(ctx context.Context, namespaces []string) error {
	var errs []error
	for _, namespace := range namespaces {
		found, err := p.Client.List(ctx, manifest.Pod.WithVersion("v1"), namespace, p.Client.Owner.Selector(taskRole))
		errs = append(errs, err, p.Client.Delete(ctx, found))
	}
	return errors.Join(slices.DeleteFunc(errs, apierrors.IsForbidden)...) // a user who may not list pods has run no task
}
