package podstream

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	_ "crypto/sha256" // go-digest accepts only algorithms that are linked in
	_ "embed"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"
	"k8s.io/client-go/tools/remotecommand"
	"mvdan.cc/sh/v3/syntax"
)

//go:embed checked.sh
var checkedScript string

// ContainerTag is the Tag for a container. Each has its own /dev/full, which no other program keeps open.
const ContainerTag = "/dev/full"

// Checked runs shell commands whose input or output must be whole. exec alone can cut a stream and still exit 0, so a
// script in the container hashes the data, and reports the hash and each exit status in the stream itself.
type Checked struct {
	// Run is the function of that name, for one container.
	Run func(ctx context.Context, command []string, streams remotecommand.StreamOptions) (int, error)
	// Tag is a file that the script's processes keep open. By it, a transfer finds and ends an earlier one that lost
	// its connection, and that may still hold a database's locks.
	Tag string
	// Messages gets what the command prints besides the data.
	Messages io.Writer
}

// Transfer describes the data of a command that has succeeded.
type Transfer struct {
	Size     int64
	Checksum digest.Digest
}

// Download copies a command's standard output to a writer. An error of the writer is returned as it is.
func (c Checked) Download(ctx context.Context, command string, to io.Writer) (Transfer, error) {
	data := newMeter()
	// The script waits for the end of its input, since output that is unread when it exits can be lost.
	_, err := c.transfer(ctx, "download", command, nil, io.MultiWriter(to, data), data)
	return data.total(), err
}

// Upload gives a command all of a reader as its standard input.
func (c Checked) Upload(ctx context.Context, command string, from io.Reader) (Transfer, error) {
	data := newMeter()
	found, err := c.transfer(ctx, "upload", command, io.TeeReader(from, data), io.Discard, data)
	if err == nil && found.unread > 0 && found.unread == data.total().Size {
		err = errors.New("it ended without reading its standard input")
	}
	return data.total(), err
}

func (c Checked) transfer(
	ctx context.Context, direction, command string, from io.Reader, to io.Writer, data *meter,
) (report, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	input, feed := io.Pipe()
	var feeding sync.WaitGroup
	if from != nil {
		feeding.Go(func() {
			_, err := io.Copy(feed, from)
			feed.CloseWithError(err)
		})
	}
	marker := "shipit-" + rand.Text()
	output := &reportWriter{data: to, marker: []byte(marker), fail: stop, endInput: feed.Close}
	script := []string{"sh", "-c", checkedScript, "sh", direction, watchPipelines(command), marker, c.Tag}
	status, err := c.Run(ctx, script, remotecommand.StreamOptions{Stdin: AfterEmptyLine(input), Stdout: output, Stderr: c.Messages})
	_ = input.Close()
	feeding.Wait()

	found := output.close()
	switch {
	case ctx.Err() != nil:
		return found, context.Cause(ctx)
	case found.missing != "":
		return found, fmt.Errorf("the container has no %s, which shipit needs to check the data", found.missing)
	case found.status != 0:
		return found, fmt.Errorf("it exited with status %d", found.status)
	case !found.ended && err == nil && status != 0:
		return found, fmt.Errorf("the container's sh ended with status %d", status)
	case !found.ended || !found.exited:
		return found, cmp.Or(err, ErrCutShort)
	case found.checksum != data.total().Checksum.Encoded():
		return found, errors.New("the data was cut short or changed on the way: its checksum differs in the container")
	}
	return found, nil
}

// watchPipelines makes each command that feeds a pipe report its failure, as in `pg_dump | gzip`. Debian 12's sh has
// no pipefail. A command that cannot be parsed is left for sh to explain.
func watchPipelines(command string) string {
	parser := syntax.NewParser()
	file, err := parser.Parse(strings.NewReader(command), "")
	if err != nil {
		return command
	}
	// 141 is SIGPIPE, by which the next command says that it has read enough.
	const trap = `trap 'set -- $?; [ $1 = 141 ] || echo status $1 >&6' EXIT`
	watch, _ := parser.Parse(strings.NewReader(trap), "")
	var pipes []*syntax.BinaryCmd
	syntax.Walk(file, func(node syntax.Node) bool {
		if pipe, ok := node.(*syntax.BinaryCmd); ok && pipe.Op == syntax.Pipe {
			pipes = append(pipes, pipe)
		}
		return true
	})
	if len(pipes) == 0 {
		return command
	}
	for _, pipe := range pipes {
		pipe.X = &syntax.Stmt{Cmd: &syntax.Subshell{Stmts: []*syntax.Stmt{watch.Stmts[0], pipe.X}}}
	}
	var text strings.Builder
	_ = syntax.NewPrinter().Print(&text, file) // a Builder cannot fail
	return text.String()
}

// report is what checked.sh prints after its marker.
type report struct {
	// status is the first one that is not 0.
	status            int
	exited, ended     bool
	checksum, missing string
	unread            int64
}

func (r *report) add(line string) {
	name, value, _ := strings.Cut(line, " ")
	number, _ := strconv.ParseInt(strings.TrimSpace(value), 10, 64) // not every line has one
	switch name {
	case "status", "exit":
		r.status, r.exited = cmp.Or(r.status, int(number)), r.exited || name == "exit"
	case "missing":
		r.missing = value
	case "unread":
		r.unread = number
	case "end":
		r.ended = true
	default: // the line of sha256sum
		r.checksum = name
	}
}

// reportWriter passes on what precedes the marker, and reads what follows it as a report.
type reportWriter struct {
	data     io.Writer
	marker   []byte
	fail     func(error)
	endInput func() error

	// mu is needed since client-go may still write after a cancelled stream has returned.
	mu              sync.Mutex
	held            []byte
	marked, stopped bool
	report          report
}

func (w *reportWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stopped {
		return 0, io.ErrClosedPipe
	}
	w.held = append(w.held, p...)
	if !w.marked {
		data, rest, found := bytes.Cut(w.held, w.marker)
		if cut := max(0, len(data)-len(w.marker)); !found { // the marker may be split between writes
			data, rest = data[:cut], data[cut:]
		}
		if _, err := w.data.Write(data); err != nil {
			w.fail(err)
			return 0, err
		}
		w.held, w.marked = append(w.held[:0], rest...), found
	}
	for w.marked && bytes.Contains(w.held, []byte("\n")) {
		line, rest, _ := bytes.Cut(w.held, []byte("\n"))
		w.report.add(string(line))
		w.held = rest
	}
	if w.report.ended || w.report.status != 0 {
		_ = w.endInput() // closing a pipe cannot fail
	}
	return len(p), nil
}

func (w *reportWriter) close() report {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	return w.report
}

// meter counts and hashes what is written to it.
type meter struct {
	size int64
	hash digest.Digester
}

func newMeter() *meter { return &meter{hash: digest.SHA256.Digester()} }

func (m *meter) Write(p []byte) (int, error) {
	m.size += int64(len(p))
	return m.hash.Hash().Write(p)
}

func (m *meter) total() Transfer { return Transfer{m.size, m.hash.Digest()} }
