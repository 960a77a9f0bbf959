package transport

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Docker is a node that is a container, as in kind and k3d, reached through the Engine API.
type Docker struct {
	container string
	address   string
	client    *http.Client
}

// NewDocker finds the engine as the docker program does: by DOCKER_HOST, or the current context.
func NewDocker(container string) (*Docker, error) {
	address, certificates, err := dockerEndpoint()
	if err != nil {
		return nil, err
	}
	dial, err := dockerDialer(address, certificates)
	if err != nil {
		return nil, fmt.Errorf("the Docker engine at %s: %w", address, err)
	}
	return &Docker{container: container, address: address, client: &http.Client{Transport: &http.Transport{
		DialContext:           func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
		DisableKeepAlives:     true,
		ResponseHeaderTimeout: 15 * time.Second,
	}}}, nil
}

// dockerEndpoint returns the engine's address, and the folder of its TLS files if it has any.
func dockerEndpoint() (address, certificates string, err error) {
	home, _ := os.UserHomeDir()
	dir := cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(home, ".docker"))
	if address = os.Getenv("DOCKER_HOST"); address != "" {
		if os.Getenv("DOCKER_TLS_VERIFY") != "" {
			certificates = cmp.Or(os.Getenv("DOCKER_CERT_PATH"), dir)
		}
		return address, certificates, nil
	}
	var config struct{ CurrentContext string }
	if data, err := os.ReadFile(filepath.Join(dir, "config.json")); err == nil {
		_ = json.Unmarshal(data, &config)
	}
	name := cmp.Or(os.Getenv("DOCKER_CONTEXT"), config.CurrentContext, "default")
	if name == "default" {
		return "unix:///var/run/docker.sock", "", nil
	}
	id := fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
	var meta struct {
		Endpoints struct{ Docker struct{ Host string } }
	}
	data, err := os.ReadFile(filepath.Join(dir, "contexts", "meta", id, "meta.json"))
	if err == nil {
		err = json.Unmarshal(data, &meta)
	}
	if err != nil {
		return "", "", fmt.Errorf("reading the Docker context %q: %w", name, err)
	}
	certificates = filepath.Join(dir, "contexts", "tls", id, "docker")
	if _, err := os.Stat(certificates); err != nil {
		certificates = ""
	}
	return meta.Endpoints.Docker.Host, certificates, nil
}

func dockerDialer(address, certificates string) (func(context.Context) (net.Conn, error), error) {
	dialer := &net.Dialer{Timeout: 6 * time.Second}
	switch scheme, rest, _ := strings.Cut(address, "://"); {
	case scheme == "unix", scheme == "tcp" && certificates == "":
		return func(ctx context.Context) (net.Conn, error) { return dialer.DialContext(ctx, scheme, rest) }, nil
	case scheme == "tcp":
		config := &tls.Config{MinVersion: tls.VersionTLS12}
		if ca, err := os.ReadFile(filepath.Join(certificates, "ca.pem")); err == nil {
			config.RootCAs = x509.NewCertPool()
			config.RootCAs.AppendCertsFromPEM(ca)
		}
		pair, err := tls.LoadX509KeyPair(filepath.Join(certificates, "cert.pem"), filepath.Join(certificates, "key.pem"))
		if err == nil {
			config.Certificates = []tls.Certificate{pair}
		} else if !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
		secure := &tls.Dialer{NetDialer: dialer, Config: config}
		return func(ctx context.Context) (net.Conn, error) { return secure.DialContext(ctx, "tcp", rest) }, nil
	case scheme == "ssh":
		host, err := ParseSSH(address)
		host.Share = address
		return func(ctx context.Context) (net.Conn, error) {
			return host.Start(ctx, []string{"docker", "system", "dial-stdio"})
		}, err
	}
	return nil, errors.New("the address is none of unix://, tcp:// and ssh://")
}

func (d *Docker) String() string { return "docker exec " + d.container }

// Start runs the program in the container, as root.
func (d *Docker) Start(ctx context.Context, argv []string) (*Process, error) {
	var exec struct{ ID string }
	request := struct {
		AttachStdin, AttachStdout, AttachStderr bool
		User                                    string
		Cmd                                     []string
	}{true, true, true, "0", argv}
	if err := d.call(ctx, http.MethodPost, "/containers/"+url.PathEscape(d.container)+"/exec", request, &exec); err != nil {
		return nil, fmt.Errorf("%w\n  check that the engine at %s runs this node, or set `via` to something else", err, d.address)
	}
	response, err := d.send(ctx, http.MethodPost, "/exec/"+url.PathEscape(exec.ID)+"/start", struct{}{}, true)
	if err != nil {
		return nil, err
	}
	stream, ok := response.Body.(io.ReadWriteCloser)
	if !ok {
		return nil, errors.Join(errors.New("the engine did not attach to the program"), response.Body.Close())
	}
	outR, outW := io.Pipe()
	p := newProcess(halfCloser{stream}, outR, func() { _ = stream.Close() })
	go func() {
		err := demultiplex(stream, outW, p.stderr)
		if err == nil {
			err = d.exitStatus(exec.ID)
		}
		p.finish(err)
		_ = outW.Close()
	}()
	return p, nil
}

// halfCloser closes only the sending side.
type halfCloser struct{ io.Writer }

func (h halfCloser) Close() error {
	if half, ok := h.Writer.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

// demultiplex splits the engine's frames: a stream number, three zeros, a length, the data.
func demultiplex(frames io.Reader, stdout, stderr io.Writer) error {
	for {
		var header [8]byte
		if _, err := io.ReadFull(frames, header[:]); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		to := stderr
		if header[0] == 1 {
			to = stdout
		}
		if _, err := io.CopyN(to, frames, int64(binary.BigEndian.Uint32(header[4:]))); err != nil {
			return err
		}
	}
}

func (d *Docker) exitStatus(id string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	for {
		var state struct {
			Running  bool
			ExitCode int
		}
		switch err := d.call(ctx, http.MethodGet, "/exec/"+url.PathEscape(id)+"/json", nil, &state); {
		case err != nil:
			return err
		case state.Running:
			time.Sleep(10 * time.Millisecond)
		case state.ExitCode != 0:
			return fmt.Errorf("exit status %d", state.ExitCode)
		default:
			return nil
		}
	}
}

func (d *Docker) call(ctx context.Context, method, path string, request, answer any) error {
	response, err := d.send(ctx, method, path, request, false)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	return json.NewDecoder(response.Body).Decode(answer)
}

func (d *Docker) send(ctx context.Context, method, path string, body any, upgrade bool) (*http.Response, error) {
	var data bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&data).Encode(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://docker"+path, &data)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if upgrade {
		request.Header.Set("Connection", "Upgrade")
		request.Header.Set("Upgrade", "tcp")
	}
	response, err := d.client.Do(request)
	if err != nil {
		return nil, errors.Unwrap(err) // the made-up URL would mislead
	}
	if response.StatusCode >= http.StatusBadRequest {
		defer func() { _ = response.Body.Close() }()
		var refusal struct{ Message string }
		_ = json.NewDecoder(io.LimitReader(response.Body, 4096)).Decode(&refusal)
		return nil, errors.New(cmp.Or(refusal.Message, response.Status))
	}
	return response, nil
}
