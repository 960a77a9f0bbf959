package transport

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// withOnly leaves sh, cat and one relay on the PATH.
func withOnly(t *testing.T, relay string) {
	dir := t.TempDir()
	for _, name := range strings.Fields("sh cat " + relay) {
		program, err := exec.LookPath(name)
		if err != nil && name == "nc" {
			labtest.Require(t)
			program, err = exec.LookPath("busybox")
		}
		must(t, err)
		must(t, os.Symlink(program, filepath.Join(dir, name)))
	}
	t.Setenv("PATH", dir)
}

func TestTCPRelays(t *testing.T) {
	for _, relay := range []string{"perl", "bash", "nc"} {
		t.Run(relay, func(t *testing.T) {
			withOnly(t, relay)
			listener, err := net.Listen("tcp", "127.0.0.1:0")
			must(t, err)
			ended := make(chan struct{})
			go func() {
				defer close(ended)
				if conn, err := listener.Accept(); err == nil {
					_, _ = io.Copy(conn, conn)
					_ = conn.Close()
				}
			}()
			conn, err := DialTCP(t.Context(), Local{}, listener.Addr().String())
			must(t, err)
			data := make([]byte, 32<<20) // more than the buffers of both directions hold
			_, _ = rand.Read(data)
			go func() { _, _ = conn.Write(data) }()
			got := make([]byte, len(data))
			_, err = io.ReadFull(conn, got)
			must(t, err)
			if !bytes.Equal(got, data) {
				t.Error("the data came back changed")
			}
			if relay != "nc" { // some kinds of nc outlive their input
				must(t, conn.(*tunnel).CloseWrite()) // as when shipit is killed
				<-conn.(*tunnel).done
			}
			must(t, conn.Close())
			<-ended

			must(t, listener.Close())
			conn, err = DialTCP(t.Context(), Local{}, listener.Addr().String())
			must(t, err)
			_, err = conn.Read(got)
			if _, retried := errors.AsType[net.Error](err); !retried {
				t.Fatalf("with nothing listening: %v", err)
			}
			// OpenBSD's nc gives its reason only with -v, which BusyBox's may lack.
			if relay != "nc" && !strings.Contains(err.Error(), "refused") {
				t.Errorf("the error lacks the reason: %v", err)
			}
		})
	}
}

func TestNoTCPRelay(t *testing.T) {
	withOnly(t, "")
	conn, err := DialTCP(t.Context(), Local{}, "127.0.0.1:1")
	must(t, err)
	if _, err = conn.Read(make([]byte, 1)); err == nil || !strings.Contains(err.Error(), "none of perl, bash and nc") {
		t.Errorf("got %v", err)
	}
}

func TestDestinationIsReadBack(t *testing.T) {
	for _, text := range []string{"home", "pi@home", "pi@home:2222", "pi@[fd00::1]", "[fd00::1]:22", "me@corp@home"} {
		s, err := ParseSSH(text)
		if err != nil || s.Destination() != text {
			t.Errorf("%s came back as %s, %v", text, s.Destination(), err)
		}
	}
}
