package importer

import (
	"context"
	"net"

	versionapi "github.com/containerd/containerd/api/services/version/v1"
	"google.golang.org/protobuf/types/known/emptypb"
)

// Ping fails if the present connection has ended or does not answer. It does not dial again.
func (n *Node) Ping(ctx context.Context) error {
	c := n.link.current()
	if c == nil {
		return net.ErrClosed
	}
	_, err := versionapi.NewVersionClient(c.grpc).Version(ctx, &emptypb.Empty{})
	return plain(err)
}

// Finish releases the finished imports' leases as Close does, but keeps the connection. Later imports start with a new
// lease, since another machine may delete the owner's leases in the meantime.
func (n *Node) Finish(ctx context.Context) {
	h := &n.hold
	if c := n.link.current(); c != nil && h.finished() {
		_ = n.release(ctx, c) // it expires anyway
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lease, h.all, h.untagged = nil, nil, nil
}
