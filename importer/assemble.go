package importer

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"sync"
	"syscall"
	"time"

	containersapi "github.com/containerd/containerd/api/services/containers/v1"
	contentapi "github.com/containerd/containerd/api/services/content/v1"
	diffapi "github.com/containerd/containerd/api/services/diff/v1"
	introspectionapi "github.com/containerd/containerd/api/services/introspection/v1"
	snapshotsapi "github.com/containerd/containerd/api/services/snapshots/v1"
	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/shipit-k8s/shipit/importer/internal/assembler"
	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

const (
	// labelAssembler is on the container that rebuilds a layer. Its value is the owner.
	labelAssembler = nodeimage.LabelPrefix + "assembler"
	// labelKeepAssembler is on a manifest, so that the program stays for as long as an image may be a base.
	labelKeepAssembler = "containerd.io/gc.ref.content.shipit-v1-assembler"
)

// program is the assembler for one processor. Its size is 0 if there is none.
type program struct {
	blob ocispec.Descriptor
	from content.Provider
}

func programFor(architecture string) program {
	layer := assembler.Layer(architecture)
	blob := ocispec.Descriptor{MediaType: ocispec.MediaTypeImageLayerZstd, Digest: digest.FromBytes(layer), Size: int64(len(layer))}
	return program{blob, inMemory{bytes.NewReader(layer)}}
}

// assembly rebuilds one blob from a base and a patch. containerd has no call for that, so a container
// fills an unfinished write, and the write is then committed like any that was resumed.
type assembly struct {
	node  *Node
	c     *client
	tasks tasksapi.TasksClient
	layer upload
	base  ocispec.Descriptor
	// id names the write, the snapshot and the container. It is new each time: the container of a
	// killed run may still be writing.
	id string
}

func (n *Node) newAssembly(c *client, layer upload, base ocispec.Descriptor) assembly {
	return assembly{n, c, tasksapi.NewTasksClient(c.grpc), layer, base, "shipit-v1-assemble-" + rand.Text()}
}

// run calls sendPatch once the program has started.
func (a assembly) run(ctx context.Context, sendPatch func() (ocispec.Descriptor, error)) (err error) {
	defer func() { a.end(ctx, err) }()
	if err := a.write(ctx, &contentapi.WriteContentRequest{Action: contentapi.WriteAction_STAT}); err != nil {
		return err
	}
	if err := a.start(ctx); err != nil {
		return err
	}
	patch, err := sendPatch()
	if err != nil {
		return err
	}
	if err := a.write(ctx, &contentapi.WriteContentRequest{Action: contentapi.WriteAction_WRITE, Data: []byte(patch.Digest.Encoded())}); err != nil {
		return err
	}
	if err := a.wait(ctx); err != nil {
		return err
	}
	err = a.write(ctx, &contentapi.WriteContentRequest{Action: contentapi.WriteAction_COMMIT, Offset: a.layer.blob.Size, Labels: a.layer.labels})
	if code := status.Code(err); code == codes.FailedPrecondition || code == codes.OutOfRange {
		return errors.New("the rebuilt layer has another digest")
	}
	return err
}

// end removes the container, also after Ctrl-C. If that fails, the next Retain removes the container.
func (a assembly) end(ctx context.Context, failure error) {
	remove := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
		defer cancel()
		_ = a.node.removeAssembler(ctx, a.c, a.id)
		if failure != nil {
			_, _ = a.c.content.Abort(ctx, &contentapi.AbortRequest{Ref: a.id})
		}
	}
	if failure == nil {
		a.node.removals.start(remove)
		return
	}
	// The delta has failed, so the whole layer is sent next and may need this disk space. Anything that is not removed
	// here is freed when the lease ends.
	remove()
	_ = collect(ctx, a.c)
}

// removals tracks the background removal of containers that have finished their layer. Only Retain and Close wait for
// it.
type removals struct{ running sync.RWMutex }

func (r *removals) start(remove func()) {
	r.running.RLock()
	go func() {
		defer r.running.RUnlock()
		remove()
	}()
}

// wait returns once no removal is running. Unlike a WaitGroup's Wait, it may be called while new removals start.
func (r *removals) wait() {
	r.running.Lock()
	defer r.running.Unlock()
}

// write sends one request on a stream of its own, and returns when containerd has closed the write.
func (a assembly) write(ctx context.Context, request *contentapi.WriteContentRequest) error {
	request.Ref, request.Total, request.Expected = a.id, a.layer.blob.Size, a.layer.blob.Digest.String()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := a.c.content.Write(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(request) // a failure has its reason in the next Recv
	return closeWrite(stream)
}

func closeWrite(stream contentapi.Content_WriteClient) error {
	err := stream.CloseSend()
	for err == nil {
		_, err = stream.Recv()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (a assembly) start(ctx context.Context) error {
	n, c := a.node, a.c
	store, err := contentRoot(ctx, c)
	if err != nil {
		return err
	}
	spec, err := json.Marshal(assemblerSpec(store, a.id, a.base))
	if err != nil {
		return err
	}
	root, err := c.snapshots.Prepare(ctx, &snapshotsapi.PrepareSnapshotRequest{Snapshotter: n.runtime.Snapshotter, Key: a.id})
	if err != nil {
		return err
	}
	if _, err := c.diff.Apply(ctx, &diffapi.ApplyRequest{Diff: toProto(n.assembler().blob), Mounts: root.Mounts}); err != nil {
		return err
	}
	_, err = containersapi.NewContainersClient(c.grpc).Create(ctx, &containersapi.CreateContainerRequest{Container: &containersapi.Container{
		ID:      a.id,
		Labels:  map[string]string{labelAssembler: n.opts.Owner},
		Runtime: &containersapi.Container_Runtime{Name: "io.containerd.runc.v2"},
		Spec:    &anypb.Any{TypeUrl: "types.containerd.io/opencontainers/runtime-spec/1/Spec", Value: spec},
	}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if _, err := a.tasks.Create(ctx, &tasksapi.CreateTaskRequest{ContainerID: a.id, Rootfs: root.Mounts}); err != nil {
		return err
	}
	_, err = a.tasks.Start(ctx, &tasksapi.StartRequest{ContainerID: a.id})
	return err
}

func (a assembly) wait(ctx context.Context) error {
	// A node that is this much slower than expected is better served by the whole layer.
	ctx, cancel := context.WithTimeout(ctx, time.Minute+20*timeFor(a.base.Size+a.layer.blob.Size, deltaRate))
	defer cancel()
	exit, err := a.tasks.Wait(ctx, &tasksapi.WaitRequest{ContainerID: a.id})
	if err == nil && exit.ExitStatus != 0 {
		return assembler.Failure(int(exit.ExitStatus))
	}
	return err
}

// contentRoot returns the folder of containerd's blobs on the node.
func contentRoot(ctx context.Context, c *client) (string, error) {
	request := &introspectionapi.PluginsRequest{Filters: []string{"type==io.containerd.content.v1"}}
	list, err := introspectionapi.NewIntrospectionClient(c.grpc).Plugins(ctx, request)
	if err != nil {
		return "", err
	}
	if len(list.Plugins) != 1 || !path.IsAbs(list.Plugins[0].Exports["root"]) {
		return "", errors.New("containerd does not say where it keeps its blobs")
	}
	return list.Plugins[0].Exports["root"], nil
}

// assemblerSpec describes a container with no capabilities and no network, that sees of the node only
// containerd's blobs, which it cannot change, and the unfinished writes.
func assemblerSpec(store, ref string, base ocispec.Descriptor) specs.Spec {
	basePath := path.Join("/blobs", base.Digest.Algorithm().String(), base.Digest.Encoded())
	return specs.Spec{
		Version: "1.0.2",
		Root:    &specs.Root{Path: "rootfs"},
		Process: &specs.Process{
			Args: []string{assembler.Path, basePath, "/blobs/sha256", "/ingest", ref}, Env: []string{"HOME=/", "GOMEMLIMIT=64MiB"}, Cwd: "/",
			Capabilities: &specs.LinuxCapabilities{}, NoNewPrivileges: true,
		},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "proc", Options: []string{"nosuid", "noexec", "nodev"}},
			{Destination: "/dev", Type: "tmpfs", Source: "tmpfs", Options: []string{"nosuid", "mode=755", "size=64k"}},
			{Destination: "/blobs", Type: "bind", Source: path.Join(store, "blobs"), Options: []string{"bind", "ro"}},
			{Destination: "/ingest", Type: "bind", Source: path.Join(store, "ingest"), Options: []string{"bind", "rw"}},
		},
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{
			{Type: specs.MountNamespace}, {Type: specs.PIDNamespace}, {Type: specs.NetworkNamespace}, {Type: specs.IPCNamespace},
		}},
	}
}

// removeAssembler removes all parts of a container that exist. The container's record is deleted after the other parts
// that do not expire, because a later clean-up finds those through the record.
func (n *Node) removeAssembler(ctx context.Context, c *client, id string) error {
	tasks := tasksapi.NewTasksClient(c.grpc)
	_, err := tasks.Delete(ctx, &tasksapi.DeleteTaskRequest{ContainerID: id})
	if _, err := found(err); err != nil {
		_, _ = tasks.Kill(ctx, &tasksapi.KillRequest{ContainerID: id, Signal: uint32(syscall.SIGKILL)})
		_, _ = tasks.Wait(ctx, &tasksapi.WaitRequest{ContainerID: id})
		_, err = tasks.Delete(ctx, &tasksapi.DeleteTaskRequest{ContainerID: id})
		if _, err := found(err); err != nil {
			return err
		}
	}
	_, err = containersapi.NewContainersClient(c.grpc).Delete(ctx, &containersapi.DeleteContainerRequest{ID: id})
	_, _ = c.snapshots.Remove(ctx, &snapshotsapi.RemoveSnapshotRequest{Snapshotter: n.runtime.Snapshotter, Key: id}) // else it goes with the lease
	_, err = found(err)
	return err
}

// removeAssemblers removes the containers of interrupted imports: the owner's, and anyone's that are
// older than a lease. containerd lets no container expire.
func (n *Node) removeAssemblers(ctx context.Context, c *client) error {
	if !n.hold.using.TryLock() {
		return nil // one of them may be at work
	}
	defer n.hold.using.Unlock()
	list, err := containersapi.NewContainersClient(c.grpc).List(ctx, &containersapi.ListContainersRequest{Filters: []string{fmt.Sprintf("labels.%q", labelAssembler)}})
	for _, container := range list.GetContainers() {
		if container.Labels[labelAssembler] == n.opts.Owner || time.Since(container.CreatedAt.AsTime()) > n.opts.leaseTime {
			err = errors.Join(err, n.removeAssembler(ctx, c, container.ID))
		}
	}
	return err
}
