//go:build linux

package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"syscall"
)

// message is a line from a client. The first one is empty, and after the last one comes one with closed set.
type message struct {
	from   *os.File
	line   string
	closed bool
}

// newSocket returns an unconnected socket and the supervisor's address. The address is abstract, since the root may be
// read-only, and names the mount namespace, since a pod's containers share their abstract addresses.
func newSocket() (int, *syscall.SockaddrUnix, error) {
	namespace, err := os.Readlink("/proc/self/ns/mnt")
	if err != nil {
		return 0, nil, err
	}
	socket, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	return socket, &syscall.SockaddrUnix{Name: "@shipit-supervisor " + namespace}, err
}

// listen accepts clients for as long as the process lives.
func listen(messages chan<- message) error {
	socket, address, err := newSocket()
	if err == nil {
		err = syscall.Bind(socket, address)
	}
	if err == nil {
		err = syscall.Listen(socket, 4)
	}
	if err != nil {
		return err
	}
	go func() {
		for {
			client, _, err := syscall.Accept4(socket, syscall.SOCK_CLOEXEC)
			if err == nil {
				go read(client, messages)
			} else if err != syscall.EINTR && err != syscall.ECONNABORTED {
				return
			}
		}
	}()
	return nil
}

func read(socket int, messages chan<- message) {
	// With hostNetwork, every user of the node can reach the address.
	peer, err := syscall.GetsockoptUcred(socket, syscall.SOL_SOCKET, syscall.SO_PEERCRED)
	if err != nil || int(peer.Uid) != os.Geteuid() {
		_ = syscall.Close(socket)
		return
	}
	client := os.NewFile(uintptr(socket), "client")
	messages <- message{from: client}
	for lines := bufio.NewScanner(client); lines.Scan(); {
		messages <- message{from: client, line: lines.Text()}
	}
	messages <- message{from: client, closed: true}
}

// attach relays until either side ends.
func attach() error {
	socket, address, err := newSocket()
	if err == nil {
		err = syscall.Connect(socket, address)
	}
	if err != nil {
		return fmt.Errorf("no supervisor runs in this container: %w", err)
	}
	supervisor, ended := os.NewFile(uintptr(socket), "supervisor"), make(chan error)
	relay := func(to io.Writer, from io.Reader) {
		// The wrappers keep io.Copy from splicing, which holds a pipe's lock while it waits for the socket.
		_, err := io.Copy(struct{ io.Writer }{to}, struct{ io.Reader }{from})
		ended <- err
	}
	go relay(supervisor, os.Stdin)
	go relay(os.Stdout, supervisor)
	return <-ended
}
