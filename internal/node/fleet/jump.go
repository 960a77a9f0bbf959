package fleet

import (
	"cmp"
	"context"
	"slices"

	"github.com/shipit-k8s/shipit/internal/node/transport"
)

// isServer reports whether a login is that of Options.Server.
func (r *connector) isServer(s transport.SSH) bool {
	server := r.fleet.opts.Server
	return server != nil && s.String() == server.String()
}

// withServer orders a node's logins, of which the user has set up those in configured. With a server, its own node
// is reached by the server's login, and the others through the server before they are tried directly.
func (r *connector) withServer(ctx context.Context, configured, others []transport.SSH) []transport.SSH {
	server := r.fleet.opts.Server
	if server == nil {
		return slices.Concat(configured, others)
	}
	var first, jumped []transport.SSH
	var id transport.Identity
	if r.override.SSH == "" {
		var err error
		id, err = server.Identify(ctx)
		info := r.node.Status.NodeInfo
		if id.BootID != "" && id.MachineID == info.MachineID && id.BootID == info.BootID {
			return []transport.SSH{r.sshHost(*server)}
		}
		if err != nil { // the user may be able to help with this login
			first = append(first, r.sshHost(*server))
		}
	}
	for i, s := range slices.Concat(configured, others) {
		s.Jump = server
		if i >= len(configured) {
			s.User = cmp.Or(s.User, server.User, id.User) // the last if it comes from ~/.ssh/config
		}
		jumped = append(jumped, r.sshHost(s))
	}
	return slices.Concat(first, configured, jumped, others)
}
