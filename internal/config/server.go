package config

import (
	"cmp"

	"github.com/shipit-k8s/shipit/internal/node/transport"
)

// kubeContext gives `server` as the context ssh://USER@HOST:PORT, so that one name selects a cluster either way.
func (r *resolver) kubeContext(s settings, defaults SSH) string {
	if s.Server.Value == "" {
		return s.KubeContext.Value
	}
	if s.KubeContext.given() {
		r.fail(s.Server.Line, "server and kubeContext cannot both be set: each names the cluster\n"+
			"  remove one of them; an environment removes a key by setting it to null")
	}
	login, err := transport.ParseSSH(s.Server.Value)
	if err != nil { // the value is not quoted back, since it may have a password in it
		r.fail(s.Server.Line, "server must be an ssh destination, such as pi@home or pi@192.168.1.10:2222\n"+
			"  name a control-plane node; the API server's address comes from the kubeconfig there")
	}
	login.User, login.Port = cmp.Or(login.User, defaults.User), cmp.Or(login.Port, defaults.Port)
	return "ssh://" + login.Destination()
}
