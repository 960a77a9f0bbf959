package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
)

// Kubeconfig logs in and reads the distribution's kubeconfig. It asks the user nothing if ctx has a deadline.
func (s *Server) Kubeconfig(ctx context.Context) (*kube.NodeKubeconfig, error) {
	if s.opts.Lent != "" {
		if outer, err := kube.Connect(s.opts.Lent, ""); err == nil && outer.ID == s.id {
			return &kube.NodeKubeconfig{Config: outer.Config, Source: "the outer shipit's connection"}, nil
		}
	}
	r := &reader{server: s}
	d, data, err := r.find(ctx)
	if err != nil {
		return nil, err
	}
	config, err := parse(data, func(file string) ([]byte, error) {
		if !path.IsAbs(file) {
			file = path.Join(path.Dir(d.file), file)
		}
		return r.read(ctx, file)
	})
	if err != nil {
		return nil, fmt.Errorf("%s on %s: %w", d.file, s, err)
	}
	source := fmt.Sprintf("%s's kubeconfig %s", d.name, d.file)
	if r.usedSudo {
		source += ", read with sudo"
	}
	if s.ssh != nil {
		config.Dial = s.dial
		config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil } // $HTTPS_PROXY is for this machine
	} else if s.opts.Note != nil {
		s.opts.Note("using " + source)
	}
	return &kube.NodeKubeconfig{Config: config, Source: source, Kubectl: d.kubectl, Status: d.status, Renew: d.renew}, nil
}

// parse takes the address and the credentials of a kubeconfig's current context. clientcmd's own conversion would read
// the files that it names, and run its plugins, on this machine.
func parse(data []byte, read func(file string) ([]byte, error)) (*rest.Config, error) {
	file, err := clientcmd.Load(data)
	if err != nil { // the parser's message may quote a key
		return nil, errors.New("it is not a kubeconfig\n  restore the file, or pass --kubeconfig")
	}
	current := file.Contexts[file.CurrentContext]
	if current == nil || file.Clusters[current.Cluster] == nil || file.AuthInfos[current.AuthInfo] == nil {
		return nil, errors.New("it has no current context with a cluster and a user\n" +
			"  restore the file, or pass --kubeconfig")
	}
	cluster, user := file.Clusters[current.Cluster], file.AuthInfos[current.AuthInfo]
	if user.Exec != nil || user.AuthProvider != nil {
		return nil, errors.New("its user logs in through a plugin, and shipit runs none from a node's kubeconfig\n" +
			"  pass --kubeconfig with one of your own")
	}
	var failure error
	inline := func(data []byte, file string) []byte {
		if len(data) == 0 && file != "" && failure == nil {
			data, failure = read(file)
		}
		return data
	}
	config := &rest.Config{
		Host:        cluster.Server,
		Username:    user.Username,
		Password:    user.Password,
		BearerToken: strings.TrimSpace(string(inline([]byte(user.Token), user.TokenFile))),
		TLSClientConfig: rest.TLSClientConfig{
			Insecure:   cluster.InsecureSkipTLSVerify,
			ServerName: cluster.TLSServerName,
			CAData:     inline(cluster.CertificateAuthorityData, cluster.CertificateAuthority),
			CertData:   inline(user.ClientCertificateData, user.ClientCertificate),
			KeyData:    inline(user.ClientKeyData, user.ClientKey),
		},
	}
	return config, failure
}
