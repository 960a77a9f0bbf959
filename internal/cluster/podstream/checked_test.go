package podstream

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/opencontainers/go-digest"
	"k8s.io/client-go/tools/remotecommand"
)

// inEachShell runs the script on this machine, in a new folder, with each of its shells as sh.
func inEachShell(t *testing.T, test func(*testing.T, Checked)) {
	if runtime.GOOS != "linux" {
		t.Skip("the script is for Linux containers")
	}
	for _, shell := range []string{"sh", "bash", "busybox"} {
		path, err := exec.LookPath(shell)
		if err != nil {
			continue
		}
		t.Run(shell, func(t *testing.T) {
			dir := t.TempDir()
			t.Chdir(dir)
			t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
			if err := errors.Join(os.Symlink(path, "sh"), os.WriteFile("tag", nil, 0o600)); err != nil {
				t.Fatal(err)
			}
			test(t, Checked{Run: runHere, Tag: filepath.Join(dir, "tag"), Messages: io.Discard})
		})
	}
}

// runHere ends the input when ctx ends, and kills nothing, as a container runtime does. Like containerd on a busy
// node, it loses the end of an empty input.
func runHere(ctx context.Context, command []string, streams remotecommand.StreamOptions) (int, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = streams.Stdout, streams.Stderr
	input, err := cmd.StdinPipe()
	if err != nil {
		return 0, err
	}
	defer context.AfterFunc(ctx, func() { _ = input.Close() })()
	go func() {
		if sent, _ := io.Copy(input, streams.Stdin); sent > 0 {
			_ = input.Close()
		}
	}()
	if err := cmd.Run(); cmd.ProcessState == nil {
		return 0, err
	}
	return cmd.ProcessState.ExitCode(), nil
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data
}

func TestCheckedDataArrivesWhole(t *testing.T) {
	inEachShell(t, func(t *testing.T, c Checked) {
		for _, size := range []int{1, 33, 1 << 20} {
			data := noise(size)
			want := Transfer{int64(size), digest.FromBytes(data)}
			if got, err := c.Upload(t.Context(), "echo loading; cat >file", bytes.NewReader(data)); got != want ||
				err != nil {
				t.Fatalf("uploading %d bytes: %v, %v", size, got, err)
			}
			var back bytes.Buffer
			got, err := c.Download(t.Context(), "echo dumping >&2; cat file | cat", &back)
			if got != want || err != nil || !bytes.Equal(back.Bytes(), data) {
				t.Fatalf("downloading %d bytes: %v, %v", size, got, err)
			}
		}
	})
}

func TestEveryFailureOfACheckedCommandCounts(t *testing.T) {
	inEachShell(t, func(t *testing.T, c Checked) {
		for command, want := range map[string]string{
			"echo a; exit 3":                          "status 3",
			"echo a; false; echo b":                   "status 1",
			"sh -c 'echo a; exit 4' | cat":            "status 4",
			"echo a | sh -c 'cat; exit 5' | cat":      "status 5",
			"{ echo a; false; echo b; } | cat":        "status 1",
			"false | cat && echo c":                   "status 1",
			"sh <<END | cat\necho a\nexit 6\nEND":     "status 6",
			"absent 2>/dev/null | cat # comment":      "status 127",
			"echo 'unfinished":                        "status 2",
			"yes | head -n 1":                         "",
			"cat <<END | cat\n$(echo a | cat)\nEND\n": "",
			"false || echo a | cat":                   "",
		} {
			_, err := c.Download(t.Context(), command, io.Discard)
			if (err == nil) != (want == "") || err != nil && !strings.HasSuffix(err.Error(), want) {
				t.Errorf("%q: got %v, want %q", command, err, want)
			}
		}
		for command, want := range map[string]string{
			"exit 3":                          "status 3",
			"sh -c 'head -c 1; exit 4' | cat": "status 4",
			"true":                            "without reading its standard input",
		} {
			_, err := c.Upload(t.Context(), command, bytes.NewReader(noise(1<<20)))
			if err == nil || !strings.HasSuffix(err.Error(), want) {
				t.Errorf("%q: got %v, want %q", command, err, want)
			}
		}
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestAStreamThatIsCutFailsThoughExecSucceeds(t *testing.T) {
	inEachShell(t, func(t *testing.T, c Checked) {
		c.Run = func(ctx context.Context, command []string, streams remotecommand.StreamOptions) (int, error) {
			streams.Stdin = io.LimitReader(streams.Stdin, 1000)
			return runHere(ctx, command, streams)
		}
		if _, err := c.Upload(t.Context(), "cat >file", bytes.NewReader(noise(1<<20))); err == nil {
			t.Error("an upload that was cut has succeeded")
		}
		c.Run = func(ctx context.Context, command []string, streams remotecommand.StreamOptions) (int, error) {
			out, first := streams.Stdout, true
			streams.Stdout = writerFunc(func(p []byte) (int, error) {
				if first {
					first = false
					return len(p), nil
				}
				return out.Write(p)
			})
			return runHere(ctx, command, streams)
		}
		if _, err := c.Download(t.Context(), "head -c 1000000 /dev/zero", io.Discard); err == nil {
			t.Error("a download with a gap has succeeded")
		}
		c.Run = func(_ context.Context, _ []string, streams remotecommand.StreamOptions) (int, error) {
			_, err := streams.Stdout.Write(noise(1000))
			return 0, err
		}
		if _, err := c.Download(t.Context(), "true", io.Discard); !errors.Is(err, ErrCutShort) {
			t.Errorf("a download with no report: %v", err)
		}
	})
}

func TestALocalErrorEndsTheTransfer(t *testing.T) {
	inEachShell(t, func(t *testing.T, c Checked) {
		full := writerFunc(func([]byte) (int, error) { return 0, syscall.ENOSPC })
		if _, err := c.Download(t.Context(), "yes", full); !errors.Is(err, syscall.ENOSPC) {
			t.Errorf("a full disk: %v", err)
		}
	})
}

func TestATransferEndsTheOneThatWasLeftHanging(t *testing.T) {
	inEachShell(t, func(t *testing.T, c Checked) {
		input, feed := io.Pipe()
		started, ended := make(chan struct{}), make(chan struct{})
		hanging := c
		hanging.Messages = writerFunc(func(p []byte) (int, error) {
			if bytes.Contains(p, []byte("started")) {
				close(started)
			}
			return len(p), nil
		})
		go func() {
			defer close(ended)
			_, _ = hanging.Upload(t.Context(), "read -r _; echo started; cat; sleep 0.2; echo ended >file", input)
		}()
		_, _ = feed.Write([]byte("line\n"))
		<-started
		var got strings.Builder
		if _, err := c.Download(t.Context(), "cat file", &got); err != nil || got.String() != "ended\n" {
			t.Errorf("got %q, %v", got.String(), err)
		}
		_ = feed.Close()
		<-ended
	})
}

func TestTheMarkerMayBeSplitBetweenWrites(t *testing.T) {
	var data bytes.Buffer
	w := &reportWriter{data: &data, marker: []byte("MARK"), endInput: func() error { return nil }}
	_, _ = io.Copy(w, iotest.OneByteReader(strings.NewReader("MAR data MMARKexit 0\nabc  -\nend\n")))
	if got, want := w.close(), (report{exited: true, ended: true, checksum: "abc"}); got != want ||
		data.String() != "MAR data M" {
		t.Errorf("got %+v after %q", got, data.String())
	}
}
