package build

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"time"

	controlapi "github.com/moby/buildkit/api/services/control"
	"github.com/moby/buildkit/client"
	"github.com/moby/buildkit/util/grpcerrors"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
)

type dialFunc = func(context.Context) (net.Conn, error)

var errNoAnswer = errors.New("has stopped answering")

// conn is a gRPC connection to a BuildKit. When it breaks, the next build dials again.
type conn struct {
	client    *client.Client
	platforms []ocispec.Platform // the platforms whose programs the builder can run
	timeout   time.Duration      // how long the builder may take to answer
	workers   proto.Message      // the builder's first answer to ListWorkers

	mu      sync.Mutex
	unused  net.Conn // a connection that was dialled before gRPC asked for one
	current net.Conn
}

func open(ctx context.Context, dial dialFunc) (*conn, error) {
	// Dial here, since gRPC would hide the reason for a failure and time out while a password is being typed.
	first, err := dial(ctx)
	if err != nil {
		return nil, err
	}
	c := &conn{unused: first, current: first, timeout: 20 * time.Second}
	c.client, err = client.New(ctx, "passthrough://buildkit/",
		client.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return c.next(ctx, dial) }),
		client.WithGRPCDialOption(grpc.WithChainUnaryInterceptor(c.cacheWorkers)),
		client.WithGRPCDialOption(grpc.WithIdleTimeout(0)),
		client.WithGRPCDialOption(grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 200 * time.Millisecond, Multiplier: 2, MaxDelay: 2 * time.Second},
			MinConnectTimeout: c.timeout,
		})))
	if err != nil {
		return nil, errors.Join(err, first.Close())
	}
	limited, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	workers, err := c.client.ListWorkers(limited)
	switch {
	case err != nil && limited.Err() != nil:
		err = fmt.Errorf("no answer in %s", c.timeout)
	case err != nil:
		err = errors.New(handshakeFailure(err))
	case len(workers) == 0:
		err = errors.New("the builder has no worker")
	default:
		c.platforms = workers[0].Platforms
		return c, nil
	}
	_ = c.close()
	return nil, err
}

// handshakeFailure extracts the cause from gRPC's error for a connection that never worked.
func handshakeFailure(err error) string {
	text := strings.TrimPrefix(plainMessage(err), "Unavailable: ")
	if unquoted, err := strconv.Unquote(text); err == nil {
		text = unquoted
	}
	text = strings.TrimSpace(strings.TrimPrefix(text, "error reading server preface: "))
	if text == "EOF" {
		return "it hung up; is it BuildKit, and does it want TLS?"
	}
	return text
}

func (c *conn) next(ctx context.Context, dial dialFunc) (next net.Conn, err error) {
	c.mu.Lock()
	next, c.unused = c.unused, nil
	c.mu.Unlock()
	if next == nil {
		if next, err = dial(ctx); err != nil {
			return nil, err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = next
	return next, nil
}

// cacheWorkers caches the answer to ListWorkers, which BuildKit's client calls before each build,
// and for which the builder tests every emulator again. The first call ends before any other begins.
func (c *conn) cacheWorkers(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	workers, ok := reply.(*controlapi.ListWorkersResponse)
	if ok && c.workers != nil {
		proto.Merge(workers, c.workers)
		return nil
	}
	err := invoke(ctx, method, req, reply, cc, opts...)
	if ok && err == nil {
		c.workers = proto.Clone(workers)
	}
	return err
}

// ping fails if the builder is gone or does not answer. An old builder's "unimplemented" counts as an answer.
func (c *conn) ping(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	_, err := c.client.ControlClient().Info(ctx, &controlapi.InfoRequest{})
	if grpcerrors.Code(err) == codes.Unimplemented {
		return nil
	}
	return err
}

// watch returns a context that ends with errNoAnswer when the builder freezes or its link is cut.
// gRPC's keepalive cannot do that: BuildKit hangs up on clients that ping more than every five minutes.
func (c *conn) watch(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	timeout := c.timeout
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(timeout / 8):
			}
			if err := c.ping(ctx, timeout); grpcerrors.Code(err) == codes.DeadlineExceeded && ctx.Err() == nil {
				cancel(errNoAnswer)
				c.disconnect()
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

func (c *conn) disconnect() {
	c.mu.Lock()
	current := c.current
	c.mu.Unlock()
	_ = current.Close()
}

func (c *conn) close() error {
	err := c.client.Close()
	c.disconnect()
	return err
}
