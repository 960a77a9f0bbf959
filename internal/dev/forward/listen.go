package forward

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Address is a port that is being forwarded.
type Address struct {
	Target manifest.Key `json:"target"`
	Remote int          `json:"remote"`
	Local  int          `json:"local"`
	// URL has no scheme if the protocol is not known.
	URL string `json:"url"`
}

// Listeners are the local ports of one command. The zero value has none.
type Listeners struct {
	open    map[Port]*listener
	cluster *kube.Cluster
}

type listener struct {
	Address
	close func()
}

// Set opens the ports that are new and closes those that are gone. The others stay open, with their
// connections. If a port cannot be opened, the rest still are.
func (l *Listeners) Set(ctx context.Context, s *target.Session, ports []Port) (addresses []Address, err error) {
	if l.cluster != s.Cluster { // deploy.yaml names another context now
		l.Close()
		l.cluster = s.Cluster
	}
	for port, open := range l.open {
		if !slices.Contains(ports, port) {
			open.close()
			delete(l.open, port)
		}
	}
	if l.open == nil {
		l.open = map[Port]*listener{}
	}
	for _, asked := range []bool{true, false} { // named ports come first, so that no default takes one of them
		for _, port := range ports {
			if l.open[port] != nil || asked != (port.Local != 0) {
				continue
			}
			if opened, failure := serve(ctx, newRelay(s, port), port); failure != nil {
				err = errors.Join(err, failure)
			} else {
				l.open[port] = opened
			}
		}
	}
	for _, port := range ports {
		if open := l.open[port]; open != nil {
			addresses = append(addresses, open.Address)
		}
	}
	return addresses, err
}

// Close ends every listener and connection.
func (l *Listeners) Close() {
	for _, open := range l.open {
		open.close()
	}
	l.open = nil
}

func serve(ctx context.Context, r *relay, port Port) (*listener, error) {
	sockets, local, err := listen(ctx, port)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	for _, socket := range sockets {
		context.AfterFunc(ctx, func() { _ = socket.Close() })
		serving.Go(func() {
			for {
				client, err := socket.Accept()
				if errors.Is(err, net.ErrClosed) {
					return
				} else if err != nil { // such as too many open files
					r.warn(err)
					time.Sleep(retryPause)
					continue
				}
				serving.Go(func() { r.serve(ctx, client) })
			}
		})
	}
	url := "127.0.0.1:" + strconv.Itoa(local)
	if port.Scheme != "" {
		url = port.Scheme + "://" + url
	}
	return &listener{Address{port.Target.Key, port.Remote, local, url}, func() { cancel(); serving.Wait() }}, nil
}

func listen(ctx context.Context, port Port) (sockets []net.Listener, local int, err error) {
	if port.Local != 0 {
		sockets, err = listenOn(ctx, port.Local)
		if errors.Is(err, syscall.EADDRINUSE) {
			err = fmt.Errorf("local port %d, for %s, is in use\n  stop the program that has it, or choose another", port.Local, port.Target)
		} else if err != nil {
			err = fmt.Errorf("local port %d, for %s: %w", port.Local, port.Target, err)
		}
		return sockets, port.Local, err
	}
	local = port.Remote
	if local < 1024 { // only root may listen there, so 80 becomes 8080
		local += 8000
	}
	for ; local <= 65535; local++ {
		sockets, err = listenOn(ctx, local)
		if !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return sockets, local, err
}

// listenOn listens on IPv4, and on IPv6 if the machine has it, since localhost may resolve to either.
func listenOn(ctx context.Context, port int) ([]net.Listener, error) {
	var config net.ListenConfig
	v4, err := config.Listen(ctx, "tcp4", "127.0.0.1:"+strconv.Itoa(port))
	if err != nil {
		return nil, err
	}
	switch v6, err := config.Listen(ctx, "tcp6", "[::1]:"+strconv.Itoa(port)); {
	case err == nil:
		return []net.Listener{v4, v6}, nil
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, errors.Join(err, v4.Close())
	}
	return []net.Listener{v4}, nil
}
