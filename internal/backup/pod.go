package backup

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/remotecommand"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/plan"
	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

const (
	// probeInterval is how long a transfer may be idle before shipit asks whether the container still answers.
	probeInterval = 10 * time.Second
	probeTimeout  = time.Minute
)

// Client runs the dump and restore commands. The caller holds the app's lock.
type Client struct {
	Objects apply.Client
	Folder  Folder
	Report  progress.Reporter
	// Timeout is how long a dump may print nothing.
	Timeout time.Duration
}

// DownError means that a workload has no pod that could be backed up.
type DownError struct {
	Reason string
	// StoppedByUser says that it is down because of `shipit stop`.
	StoppedByUser bool
}

func (e *DownError) Error() string { return e.Reason }

// Take dumps into a new file. b says why; the rest of it is filled in.
func (c Client) Take(ctx context.Context, holder plan.Holder, b release.Backup) (release.Backup, error) {
	in, err := c.container(ctx, holder)
	if err != nil {
		return b, err
	}
	b.Source, b.Time = holder.Source, time.Now().UTC()
	b.Host, _ = os.Hostname() // only a hint for where to find the file
	var dumpErr error
	b, err = c.Folder.Write(b, func(b *release.Backup, file io.Writer) error {
		dumpErr = c.transfer(ctx, in, c.Timeout, func(ctx context.Context, stream podstream.Checked, moved io.Writer) error {
			data, err := stream.Download(ctx, holder.Dump, io.MultiWriter(file, moved))
			if b.Size, b.Checksum = data.Size, data.Checksum; err == nil && data.Size == 0 {
				return errors.New("it printed nothing, and must write the data to its standard output")
			}
			return err
		})
		return dumpErr
	})
	_, isLocal := errors.AsType[*fs.PathError](err)
	switch {
	case err == nil || ctx.Err() != nil:
		return b, cmp.Or(err, ctx.Err())
	case isLocal || dumpErr == nil:
		return b, fmt.Errorf("writing to %s: %w", c.Folder.Path(), cmp.Or(errors.Unwrap(err), err))
	case !in.ready:
		return b, &DownError{Reason: fmt.Sprintf("pod/%s is not ready, and its dump failed\n  %v", in.pod.Name, err)}
	}
	return b, fmt.Errorf("the dump in pod/%s failed: %w", in.pod.Name, err)
}

// CheckUp returns a DownError if the holder has no container that runs.
func (c Client) CheckUp(ctx context.Context, holder plan.Holder) error {
	_, err := c.container(ctx, holder)
	return err
}

// Load gives a backup to the restore command.
func (c Client) Load(ctx context.Context, load plan.Load) error {
	in, err := c.container(ctx, load.Into)
	if err = cmp.Or(err, kube.Fence(ctx)); err != nil {
		return err
	}
	file, err := os.Open(load.Backup.Path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	// A restore may be silent for hours while it builds indexes, so it has no time limit.
	err = c.transfer(ctx, in, 0, func(ctx context.Context, stream podstream.Checked, moved io.Writer) error {
		data, err := stream.Upload(ctx, load.Into.Restore, io.TeeReader(file, moved))
		if err == nil && data.Checksum != load.Backup.Checksum {
			return fmt.Errorf("%s has changed since it was checked", load.Backup.Path)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("the restore command in pod/%s failed: %w", in.pod.Name, err)
	}
	return nil
}

// container is where the commands of a backup run.
type container struct {
	backup, name string
	pod          *corev1.Pod
	ready        bool
}

// container chooses a StatefulSet's first pod, which is usually the primary, and otherwise the newest that is ready.
func (c Client) container(ctx context.Context, holder plan.Holder) (container, error) {
	workload, err := c.Objects.Get(ctx, holder.Workload)
	if err != nil {
		return container{}, err
	}
	if workload == nil {
		return container{}, &DownError{Reason: fmt.Sprintf("%s does not exist", holder.Workload)}
	}
	if other, owned := manifest.OwnerOf(workload.GetLabels()); owned && other != c.Objects.Owner {
		return container{}, fmt.Errorf("%s belongs to %s", holder.Workload, other)
	}
	pods, err := podstream.Running(ctx, c.Objects.Cluster.Core, workload)
	if err != nil {
		return container{}, err
	}
	first, _, _ := unstructured.NestedInt64(workload.Object, "spec", "ordinals", "start")
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
		if holder.Workload.Is(manifest.StatefulSet) {
			return pod.Name != fmt.Sprintf("%s-%d", workload.GetName(), first)
		}
		return !holder.Workload.Is(manifest.Pod) && !plan.PodOf(pod, workload)
	})
	if len(pods) > 1 && holder.Workload.Is(manifest.DaemonSet) {
		return container{}, fmt.Errorf("%s has %d pods, and shipit cannot know which has the data", holder.Workload,
			len(pods))
	}
	for _, pod := range pods {
		containers := slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers)
		chosen, err := podstream.ChooseContainer(containers, pod.Annotations, holder.Container)
		if err != nil {
			return container{}, fmt.Errorf("pod/%s %w", pod.Name, err)
		}
		statuses := slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses)
		for _, status := range statuses {
			if status.Name != chosen.Name || status.State.Running == nil {
				continue
			}
			// When a node goes down, only its pods' conditions change. Another container's state does not matter.
			otherIsUnready := slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool { return !s.Ready })
			return container{holder.Name, chosen.Name, pod, status.Ready &&
				(podstream.Ready(pod) || otherIsUnready)}, nil
		}
	}
	if stop, _ := manifest.StopOf(workload); manifest.IsStopped(workload) {
		return container{}, &DownError{fmt.Sprintf("%s is stopped", holder.Workload), stop.Reason == manifest.StoppedByUser}
	}
	return container{}, &DownError{Reason: fmt.Sprintf("%s has no running pod", holder.Workload)}
}

// transfer calls do, shows the command's messages, and ends it if it hangs. do copies the data to moved too.
func (c Client) transfer(ctx context.Context, in container, silence time.Duration,
	do func(ctx context.Context, stream podstream.Checked, moved io.Writer) error,
) error {
	run := func(ctx context.Context, command []string, streams remotecommand.StreamOptions) (int, error) {
		return podstream.Run(ctx, c.Objects.Cluster.Config, in.pod, in.name, command, streams)
	}
	ctx, stop := context.WithCancelCause(ctx)
	var moved activity
	var helpers sync.WaitGroup
	messages, messagesIn := io.Pipe()
	helpers.Go(func() { c.show(in.backup, messages) })
	answers := func() bool {
		return wait.PollUntilContextTimeout(ctx, time.Second, min(c.Timeout, probeTimeout), true, func(ctx context.Context) (bool, error) {
			_, err := run(ctx, []string{"sh", "-c", ":"}, remotecommand.StreamOptions{Stdout: io.Discard})
			return err == nil, nil
		}) == nil
	}
	helpers.Go(func() { stop(moved.watch(ctx, silence, answers)) })
	err := do(ctx, podstream.Checked{Run: run, Tag: podstream.ContainerTag, Messages: messagesIn}, &moved)
	stop(nil)
	_ = messagesIn.Close()
	helpers.Wait()
	if err != nil && strings.Contains(err.Error(), `"sh": executable file not found`) {
		return errors.New("the container has no sh; name one that has with `container`")
	}
	return err
}

func (c Client) show(source string, messages io.Reader) {
	lines := bufio.NewReaderSize(messages, 64<<10)
	for {
		line, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		c.Report.Output(source, string(line))
	}
}

// activity notes whether anything has been written to it.
type activity struct{ seen atomic.Bool }

func (a *activity) Write(p []byte) (int, error) {
	a.seen.Store(true)
	return len(p), nil
}

// watch returns an error once nothing has moved for the time of silence, if that is not 0, or once an idle transfer's
// container does not answer. Nothing else shows a cut link, since the API server goes on answering pings.
func (a *activity) watch(ctx context.Context, silence time.Duration, answers func() bool) error {
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(probeInterval):
		}
		switch {
		case a.seen.Swap(false):
			last = time.Now()
		case !answers() && !a.seen.Load():
			return errors.New("the node no longer answers")
		case silence > 0 && time.Since(last) > silence && !a.seen.Load():
			return fmt.Errorf("it has printed nothing for %s; if it needs longer, raise `timeout`", silence)
		}
	}
}
