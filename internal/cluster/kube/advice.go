package kube

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"k8s.io/client-go/rest"
)

// errUnauthorized is a 401 from a server that has accepted no request yet.
var errUnauthorized = errors.New("401 Unauthorized")

// entry is what advice needs to know of the kubeconfig's context.
type entry struct {
	cluster, user string // their names in the kubeconfig
	certExpiry    time.Time
	node          *nodeTransport // set if the kubeconfig is a node's own
}

// unreachable is the error for a request that the API server did not accept.
func (e entry) unreachable(req *http.Request, away time.Duration, err error) *UnreachableError {
	host := req.URL.Host
	if e.node != nil {
		host = e.node.host()
	}
	return &UnreachableError{Host: host, Away: away, Err: err, entry: e}
}

// certExpiry is when the client's certificate expires, or zero if there is none.
func certExpiry(config *rest.Config) time.Time {
	data := config.CertData
	if len(data) == 0 && config.CertFile != "" {
		data, _ = os.ReadFile(config.CertFile) // client-go reports one that cannot be read
	}
	if block, _ := pem.Decode(data); block != nil {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			return cert.NotAfter
		}
	}
	return time.Time{}
}

const (
	usualFiles      = "kubeadm keeps its own in /etc/kubernetes/admin.conf, and k3s in /etc/rancher/k3s/k3s.yaml"
	adviceServer    = "set `server: USER@HOST` in deploy.yaml to use a control-plane node's kubeconfig over ssh"
	adviceCopyAgain = "get the kubeconfig from the cluster again (" + usualFiles + "), or " + adviceServer
)

// explain says why the first request to a server failed, and what to try.
func (e entry) explain(host string, err error) string {
	if e.node != nil {
		return e.node.explain(err)
	}
	server := "the API server at " + host
	if failed, ok := errors.AsType[*credentialError](err); ok {
		return failed.Error()
	}
	if rejected, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return e.explainCertificate(server, rejected.Err)
	}
	expired := !e.certExpiry.IsZero() && time.Now().After(e.certExpiry)
	op, _ := errors.AsType[*net.OpError](err)
	switch {
	case expired && (errors.Is(err, errUnauthorized) || op != nil && op.Op == "remote error"):
		return fmt.Sprintf("%s refuses user %q, whose certificate expired on %s\n  %s",
			server, e.user, e.certExpiry.Format(time.DateOnly), adviceCopyAgain)
	case errors.Is(err, errUnauthorized):
		return fmt.Sprintf("%s does not accept the credentials of user %q (%v)\n  log in again, or %s", server, e.user, err, adviceCopyAgain)
	}
	return fmt.Sprintf("%s does not answer: %v\n  %s", server, err, e.adviseConnection(host, err, runtime.GOOS))
}

func (e entry) explainCertificate(server string, err error) string {
	if wrong, ok := errors.AsType[x509.HostnameError](err); ok {
		names := slices.Clone(wrong.Certificate.DNSNames)
		for _, ip := range wrong.Certificate.IPAddresses {
			names = append(names, ip.String())
		}
		text := fmt.Sprintf("%s has a certificate that is not for %s", server, wrong.Host)
		add := "add the name to the certificate (k3s: --tls-san " + wrong.Host + "; kubeadm: certSANs)"
		usable := slices.IndexFunc(names, plainWord.MatchString)
		if usable < 0 {
			return text + "\n  " + add
		}
		return fmt.Sprintf("%s, but for %s\n  if that is your cluster, run `%s --tls-server-name %s`, or %s",
			text, strings.Join(names, ", "), e.setCluster(), names[max(usable, slices.Index(names, "kubernetes"))], add)
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return fmt.Sprintf("%s has a certificate that is valid from %s to %s\n  check this machine's clock and the server's, or renew the certificate (k3s does when it restarts; kubeadm with `kubeadm certs renew all`)",
			server, invalid.Cert.NotBefore.Format(time.DateTime), invalid.Cert.NotAfter.Format(time.DateTime))
	}
	return fmt.Sprintf("%s has a certificate that the kubeconfig does not trust: %v\n  check that nothing else answers at that address; if the cluster was installed anew, %s",
		server, err, adviceCopyAgain)
}

func (e entry) adviseConnection(host string, err error, goos string) string {
	name, port, splitErr := net.SplitHostPort(host)
	if splitErr != nil {
		name, port = strings.Trim(host, "[]"), "443"
	}
	op, _ := errors.AsType[*net.OpError](err)
	lookup, _ := errors.AsType[*net.DNSError](err)
	switch {
	case op != nil && op.Op == "proxyconnect":
		return "that is the proxy of $HTTPS_PROXY or the kubeconfig's proxy-url: start it, or add " + name + " to $NO_PROXY"
	case lookup != nil:
		return "check the name, and that this machine is on the cluster's network or VPN"
	case errors.Is(err, syscall.ECONNREFUSED) && IsThisMachine(name):
		return fmt.Sprintf("%s is this machine: start the local cluster or tunnel, or if the kubeconfig was copied from a node, as k3s.yaml is, "+
			"run `%s --server https://NODE:%s`, or %s", name, e.setCluster(), port, adviceServer)
	case errors.Is(err, syscall.EHOSTUNREACH) && goos == "darwin":
		return "check that the cluster is up, and that your terminal is allowed under System Settings > Privacy & Security > Local Network"
	}
	return "check that the cluster is up, and that this is the context you mean"
}

func (e entry) setCluster() string { return "kubectl config set-cluster " + ShellWord(e.cluster) }

// IsThisMachine reports whether a host name or address means the machine on which it is used.
func IsThisMachine(host string) bool {
	ip := net.ParseIP(host)
	return ip.IsLoopback() || ip.IsUnspecified() || strings.HasSuffix("."+strings.ToLower(host), ".localhost")
}
