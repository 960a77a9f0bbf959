package importer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	contentapi "github.com/containerd/containerd/api/services/content/v1"
	diffapi "github.com/containerd/containerd/api/services/diff/v1"
	imagesapi "github.com/containerd/containerd/api/services/images/v1"
	introspectionapi "github.com/containerd/containerd/api/services/introspection/v1"
	leasesapi "github.com/containerd/containerd/api/services/leases/v1"
	snapshotsapi "github.com/containerd/containerd/api/services/snapshots/v1"
	versionapi "github.com/containerd/containerd/api/services/version/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/shipit-k8s/shipit/internal/node/nodeimage"
)

// client is containerd's services over one connection. They are used directly, as containerd's own
// client waits for an answer to every write and takes its defaults from this machine.
type client struct {
	content    contentapi.ContentClient
	diff       diffapi.DiffClient
	images     imagesapi.ImagesClient
	leases     leasesapi.LeasesClient
	snapshots  snapshotsapi.SnapshotsClient
	criImages  cri.ImageServiceClient
	criRuntime cri.RuntimeServiceClient

	grpc  *grpc.ClientConn
	conn  net.Conn
	heard atomic.Bool
	// quickest is the time of the quickest call so far: a round trip with the least noise.
	quickest atomic.Int64
	// written counts the bytes of all calls.
	written atomic.Int64

	once     sync.Once
	failed   chan struct{}
	cause    error
	failedAt time.Time
}

func newClient(conn net.Conn) (*client, error) {
	c := &client{conn: conn, failed: make(chan struct{})}
	var used atomic.Bool
	cc, err := grpc.NewClient("passthrough:///containerd",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithPerRPCCredentials(inNamespace{}),
		grpc.WithUnaryInterceptor(c.timeCall),
		grpc.WithIdleTimeout(0),
		grpc.WithWriteBufferSize(128<<10),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(16<<20)),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				err := errors.New("containerd closed the connection")
				c.fail(err)
				return nil, err
			}
			return watched{conn, c}, nil
		}))
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	c.grpc = cc
	c.content, c.diff, c.images = contentapi.NewContentClient(cc), diffapi.NewDiffClient(cc), imagesapi.NewImagesClient(cc)
	c.leases, c.snapshots = leasesapi.NewLeasesClient(cc), snapshotsapi.NewSnapshotsClient(cc)
	c.criImages, c.criRuntime = cri.NewImageServiceClient(cc), cri.NewRuntimeServiceClient(cc)
	go c.watch()
	return c, nil
}

func (c *client) timeCall(ctx context.Context, method string, request, reply any, cc *grpc.ClientConn, call grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	began := time.Now()
	err := call(ctx, method, request, reply, cc, opts...)
	if _, failed := found(err); failed == nil {
		// If two calls end at the same moment, the slower time may be stored. That is accurate enough.
		if took, best := int64(time.Since(began)), c.quickest.Load(); best == 0 || took < best {
			c.quickest.Store(took)
		}
	}
	return err
}

// watch ends a connection on which nothing arrives. It asks for containerd's version to make
// something arrive, as containerd hangs up on frequent keepalive pings. It counts ticks, not time,
// so that a laptop's sleep is not taken for the node's silence.
func (c *client) watch() {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for silence := time.Duration(0); ; {
		select {
		case <-c.failed:
			return
		case <-ticker.C:
		}
		silence += time.Second
		if c.heard.Swap(false) {
			silence = 0
		}
		switch silence {
		case 2 * time.Second:
			go func() { _, _ = versionapi.NewVersionClient(c.grpc).Version(context.Background(), &emptypb.Empty{}) }()
		case silenceTimeout:
			c.fail(errSilent)
		}
	}
}

func (c *client) fail(cause error) {
	c.once.Do(func() {
		c.cause, c.failedAt = cause, time.Now()
		close(c.failed)
		_ = c.conn.Close()
		go func() { _ = c.grpc.Close() }() // it waits for the reader, which may be the caller
	})
}

// broken returns why the connection ended, or nil.
func (c *client) broken() error {
	select {
	case <-c.failed:
		return c.cause
	default:
		return nil
	}
}

func (c *client) justFellSilent() bool {
	return errors.Is(c.broken(), errSilent) && time.Since(c.failedAt) < time.Second
}

// snapshotterAt returns the name of the snapshotter whose data is in dir, or "".
func (c *client) snapshotterAt(ctx context.Context, dir string) string {
	request := &introspectionapi.PluginsRequest{Filters: []string{"type==io.containerd.snapshotter.v1"}}
	list, _ := introspectionapi.NewIntrospectionClient(c.grpc).Plugins(ctx, request)
	for _, plugin := range list.GetPlugins() {
		if dir != "" && plugin.Exports["root"] == dir {
			return plugin.ID
		}
	}
	return ""
}

type watched struct {
	net.Conn
	client *client
}

func (w watched) Read(b []byte) (int, error) {
	n, err := w.Conn.Read(b)
	w.client.heard.Store(true)
	if err != nil {
		w.client.fail(fmt.Errorf("the connection ended: %s", err.Error()))
	}
	return n, err
}

func (w watched) Write(b []byte) (int, error) {
	n, err := w.Conn.Write(b)
	w.client.written.Add(int64(n))
	return n, err
}

// inNamespace adds containerd's namespace header to every call.
type inNamespace struct{}

func (inNamespace) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"containerd-namespace": nodeimage.Namespace}, nil
}

func (inNamespace) RequireTransportSecurity() bool { return false }
