package hook

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// goneTimeout bounds the wait for a hook's pod to be deleted.
const goneTimeout = 2 * time.Minute

// Pods runs hooks as pods.
type Pods struct {
	Client apply.Client
	Vars   map[string]string
	Wanted manifest.Set
	// Pending marks the wanted objects that are not yet applied.
	Pending map[manifest.Key]bool

	// Abandoned names the pod that an interruption left running, if there is one.
	Abandoned string

	// earlier has the pods and copies that an interrupted deploy left.
	earlier manifest.Set
}

// Check reports a hook that names a workload or container which the manifests lack.
func (p *Pods) Check(hooks []config.Hook) error {
	for _, hook := range hooks {
		if hook.From != "" {
			if _, _, err := p.podFor("", hook); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Pods) leftovers(ctx context.Context, namespaces []string) (found []*manifest.Object, err error) {
	for _, namespace := range namespaces {
		for _, kind := range []schema.GroupKind{manifest.Pod, manifest.ConfigMap, manifest.Secret} {
			listed, err := p.Client.List(ctx, kind.WithVersion("v1"), namespace, p.Client.Owner.Selector(role))
			if err != nil && !apierrors.IsForbidden(err) { // An app with no hooks needs no right to list these kinds.
				return nil, err
			}
			found = append(found, listed...)
		}
	}
	return found, nil
}

func (p *Pods) run(ctx context.Context, name string, hook config.Hook, report progress.Reporter) error {
	pod, copies, err := p.podFor(name, hook)
	if err != nil {
		return err
	}
	live, err := p.Client.Get(ctx, podRef(pod))
	if err != nil {
		return err
	}
	if live != nil {
		if p.passedEarlier(live, pod, copies) {
			report.Note(fmt.Sprintf("not run again: pod/%s of the interrupted deploy ran the same hook", pod.Name))
			return nil
		}
		old := []*manifest.Object{live}
		if err := errors.Join(p.Client.Delete(ctx, old), p.Client.AwaitGone(ctx, old, goneTimeout)); err != nil {
			return err
		}
	}
	if err := p.createClaims(ctx, hook); err != nil {
		return err
	}
	if pod, err = p.start(ctx, pod, copies); err != nil {
		return err
	}
	err = p.follow(ctx, pod, func(line string) { report.Output(name, line) })
	// Ctrl-C leaves it running, since an interrupted migration can do harm. A finished pod
	// stays until CleanUp, so that a deploy which is killed before then does not run it again.
	switch {
	case err == nil:
	case errors.Is(ctx.Err(), context.Canceled):
		p.Abandoned = pod.Name
	default:
		deleting, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		_ = p.Client.Cluster.Core.Pods(pod.Namespace).Delete(deleting, pod.Name, metav1.DeleteOptions{}) // CleanUp tries again
		// The stopped pods must not come back beside a hook that has timed out, and is still terminating.
		if len(hook.Stop) > 0 {
			err = errors.Join(err, p.awaitGone(context.WithoutCancel(ctx), pod))
		}
	}
	return err
}

func (p *Pods) awaitGone(ctx context.Context, pod *corev1.Pod) error {
	live, err := p.Client.Get(ctx, podRef(pod))
	if err != nil || live == nil {
		return err
	}
	return p.Client.AwaitGone(ctx, []*manifest.Object{live}, goneTimeout)
}

// passedEarlier reports whether a live pod of an interrupted deploy has succeeded with the same spec and configuration.
func (p *Pods) passedEarlier(live *manifest.Object, pod *corev1.Pod, copies []*manifest.Object) bool {
	ended, failure := outcomeOf(live)
	same := p.earlier[manifest.KeyOf(live)] != nil && live.GetDeletionTimestamp() == nil &&
		live.GetAnnotations()[manifest.HookAnnotation] == pod.Annotations[manifest.HookAnnotation]
	for _, copied := range copies {
		same = same && maps.Equal(manifest.Data(copied), manifest.Data(p.earlier[manifest.KeyOf(copied)]))
	}
	return ended && failure == nil && same
}

func (p *Pods) start(ctx context.Context, pod *corev1.Pod, copies []*manifest.Object) (created *corev1.Pod, err error) {
	changes := make([]plan.Change, len(copies))
	for i, copied := range copies {
		changes[i] = plan.Change{Ref: manifest.RefOf(copied), Wanted: copied, Action: plan.Create}
	}
	if _, err := p.Client.Apply(ctx, changes, ""); err != nil {
		return nil, err
	}
	pods := p.Client.Cluster.Core.Pods(pod.Namespace)
	// A new namespace gets its default service account a moment later.
	_ = wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, 5*time.Second, true, func(context.Context) (bool, error) {
		created, err = pods.Create(ctx, pod, metav1.CreateOptions{})
		return !apierrors.IsForbidden(err), nil
	})
	if apierrors.IsAlreadyExists(err) { // The transport has repeated a request whose answer was lost.
		created, err = pods.Get(ctx, pod.Name, metav1.GetOptions{})
	}
	if err != nil {
		return nil, fmt.Errorf("creating its pod: %w", err)
	}
	return created, nil
}
