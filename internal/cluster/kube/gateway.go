package kube

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/streaming/pkg/httpstream"
)

// gatewayUser marks a kubeconfig as a gateway's. The name of its cluster is then the cluster's ID.
const gatewayUser = "shipit-gateway"

// gateway serves a node's API server on a loopback port, for scripts and for client-go's exec and port-forward, which
// cannot be given a dial function. It has a certificate and a token of its own, which end with the process. So other
// users of this machine get nothing from the port, and the node's credentials are never written to a file.
type gateway struct {
	*nodeTransport
	token  string
	stop   func()
	warn   func(string)
	warned sync.Map // has each message that warn was given
}

// ConnectNode returns a cluster that is reached with a node's own kubeconfig. It does not read that yet.
// warn is told why a script's request could not be passed on, since kubectl drops the reason. The caller closes the
// cluster.
func ConnectNode(contextName string, node Node, warn func(string)) (*Cluster, error) {
	g := &gateway{token: rand.Text(), warn: warn}
	g.nodeTransport = &nodeTransport{node: node, turn: make(chan struct{}, 1)}
	address, err := g.start()
	if err != nil {
		return nil, fmt.Errorf("opening a local port for the API server of %s: %w", node, err)
	}
	c := &Cluster{Context: contextName, gateway: g, rules: &clientcmd.ClientConfigLoadingRules{}}
	c.kubeconfig = clientcmdapi.Config{
		CurrentContext: contextName,
		Contexts:       map[string]*clientcmdapi.Context{contextName: {Cluster: node.ID(), AuthInfo: gatewayUser}},
		Clusters:       map[string]*clientcmdapi.Cluster{node.ID(): address},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{gatewayUser: {Token: g.token}},
	}
	if err := c.open(); err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Node is the node whose kubeconfig is used, or nil if it is the user's.
func (c *Cluster) Node() Node {
	if c.gateway == nil {
		return nil
	}
	return c.gateway.node
}

// LogIn reads a node's kubeconfig now, and says which file that is. The first request would do the same, but could not
// ask for a password under a deadline, or while another program asks for one. It does nothing for a user's kubeconfig.
func (c *Cluster) LogIn(ctx context.Context) (source string, err error) {
	if c.gateway == nil {
		return "", nil
	}
	to, err := c.gateway.load(ctx)
	if err != nil {
		return "", err
	}
	return to.Source, nil
}

// Close closes the local port of a cluster from ConnectNode.
func (c *Cluster) Close() {
	if c.gateway != nil {
		c.gateway.stop()
	}
}

func (g *gateway) start() (*clientcmdapi.Cluster, error) {
	certificate, err := loopbackCertificate()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.Background())
	server := &http.Server{
		Handler:           g,
		TLSConfig:         &tls.Config{Certificates: []tls.Certificate{certificate}},
		BaseContext:       func(net.Listener) context.Context { return life },
		ReadHeaderTimeout: time.Minute,
		ErrorLog:          silent,
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.ServeTLS(listener, "", "") }) // its clients report a failure
	g.stop = func() {
		end() // Close leaves out the connections of exec and port-forward
		_ = server.Close()
		serving.Wait()
	}
	return &clientcmdapi.Cluster{
		Server:                   "https://" + listener.Addr().String(),
		CertificateAuthorityData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}),
	}, nil
}

var silent = log.New(io.Discard, "", 0)

func (g *gateway) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if subtle.ConstantTimeCompare([]byte(req.Header.Get("Authorization")), []byte("Bearer "+g.token)) != 1 {
		writeStatus(w, http.StatusUnauthorized, "Unauthorized")
		return
	}
	proxy := httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.Out.Header.Del("Authorization") },
		Transport:     g.nodeTransport,
		FlushInterval: -1,
		ErrorLog:      silent,
		ErrorHandler:  g.fail,
	}
	proxy.ServeHTTP(w, req)
}

func (g *gateway) fail(w http.ResponseWriter, req *http.Request, err error) {
	code, message := http.StatusBadGateway, g.explain(err)
	if _, unread := errors.AsType[*credentialError](err); unread {
		code = http.StatusInternalServerError // a shipit in a script would retry the other
	}
	if req.Context().Err() == nil && !httpstream.IsUpgradeRequest(req) { // exec and port-forward show the message
		if _, repeated := g.warned.LoadOrStore(message, true); !repeated {
			g.warn(message)
		}
	}
	writeStatus(w, code, message)
}

// writeStatus answers as the API server does, so that clients show the message.
func writeStatus(w http.ResponseWriter, code int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(metav1.Status{ // the client may have left
		TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"},
		Status:   metav1.StatusFailure, Code: int32(code), Message: message,
	})
}

// loopbackCertificate is its own authority. client-go's function for that makes RSA keys, which takes seconds on a Pi.
func loopbackCertificate() (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "shipit"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore:   time.Now().AddDate(0, 0, -1),
		NotAfter:    time.Now().AddDate(1, 0, 0),
		KeyUsage:    x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		IsCA:        true, BasicConstraintsValid: true,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
