package filesync

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/supervisor/protocol"
)

// Exit says that a program with `sync: restart` has ended by itself, and waits for the next save.
type Exit struct {
	Workload       manifest.Key
	Pod, Container string
	// Status is such as "exit status 2" or "signal: killed". It is "" once the program has been started again.
	Status string
	// Output has the last lines that the program wrote. They are not masked.
	Output []string
}

// program is a connection to a container's supervisor. While it lasts, the container outlives its program.
type program struct {
	requests io.Writer
	detach   func()
	// architecture is set before attached is closed, and err before ended is.
	attached, ended chan struct{}
	architecture    string
	err             error
	started         chan struct{}
}

// attach connects in the background.
func (s *Syncer) attach(c *container) *program {
	ctx, stop := context.WithCancel(s.lifetime)
	input, requests := io.Pipe()
	answers, output := io.Pipe()
	p := &program{
		requests: requests, detach: stop,
		attached: make(chan struct{}), ended: make(chan struct{}), started: make(chan struct{}, 1),
	}
	s.running.Go(func() {
		defer stop()
		_ = output.CloseWithError(s.cluster.attach(ctx, c, input, output))
		_ = input.Close()
	})
	s.running.Go(func() {
		defer close(p.ended)
		defer stop()
		p.err = cmp.Or(s.listen(ctx, c, p, answers), errors.New("the connection to its supervisor has ended"))
		_ = answers.Close()
	})
	return p
}

func (s *Syncer) listen(ctx context.Context, c *container, p *program, answers io.Reader) error {
	exit := Exit{Workload: c.workload, Pod: c.pod.Name, Container: c.name}
	withdraw := func() {
		if exit.Status != "" {
			exit.Status, exit.Output = "", nil
			s.exited(exit)
		}
	}
	defer withdraw() // the container now ends too, and the kubelet says so
	lines := bufio.NewScanner(answers)
	for lines.Scan() {
		switch word, rest, _ := strings.Cut(lines.Text(), " "); {
		case word == protocol.Attached && p.architecture == "" && rest != "":
			p.architecture = rest
			close(p.attached)
		case word == protocol.Started:
			withdraw()
			select {
			case p.started <- struct{}{}:
			default:
			}
		case word == protocol.Refused:
			return errors.New(rest)
		case word == protocol.Exited:
			exit.Status, exit.Output = rest, lastRun(s.cluster.logTail(ctx, c))
			s.exited(exit)
		}
	}
	return lines.Err()
}

// lastRun returns the lines of a log that the program's latest run has written.
func lastRun(log string) (lines []string) {
	for line := range strings.Lines(log) {
		// The program may not have ended its last line.
		line, _, _ = strings.Cut(strings.TrimRight(line, "\r\n"), protocol.ExitLine)
		if strings.HasSuffix(line, protocol.RestartLine) {
			lines = nil
		} else if line != "" {
			lines = append(lines, line)
		}
	}
	return lines
}

// await waits for a signal of the connection's.
func (p *program) await(ctx context.Context, signal <-chan struct{}) error {
	select {
	case <-signal:
		return nil
	case <-p.ended:
		return p.err
	case <-ctx.Done():
		p.detach() // a late answer would be taken for the next one
		return ctx.Err()
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// restart returns once the program has been started again.
func (p *program) restart(ctx context.Context) error {
	defer context.AfterFunc(ctx, p.detach)()
	_, _ = io.WriteString(p.requests, protocol.Restart+"\n") // if the connection has ended, await says why
	if err := p.await(ctx, p.started); err != nil {
		return fmt.Errorf("restarting its program: %w", err)
	}
	return nil
}

// Restart starts the programs of the images with `sync: restart` again.
func (s *Syncer) Restart(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.restartAll(ctx, func(i *image) bool { return i.Settings.Restart }, nil, time.Now())
}

// restartAll updates the containers of some images, restarts each even if it has lacked no file, and reports that.
func (s *Syncer) restartAll(ctx context.Context, of func(*image) bool, paths []string, began time.Time) error {
	s.findContainers()
	for _, c := range s.containers {
		c.needsRestart = c.needsRestart || of(c.image)
	}
	report := Report{Paths: slices.Clone(paths), Restarted: true}
	for c, err := range s.updateAll(ctx) {
		if !of(c.image) {
			continue
		} else if err != nil {
			return fmt.Errorf("pod %s: %w", c.pod.Name, err)
		}
		report.Containers++
	}
	if report.Took = time.Since(began); report.Containers+len(paths) > 0 {
		s.report(report)
	}
	return nil
}
