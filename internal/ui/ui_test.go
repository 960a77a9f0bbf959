package ui

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/charmbracelet/x/ansi"

	"github.com/shipit-k8s/shipit/internal/ui/progress"
)

// display imitates a terminal, for the few sequences that a screen uses, and fails on any other.
type display struct {
	t             *testing.T
	width, height int
	lines         []string
	row, writes   int
}

func (d *display) Write(p []byte) (int, error) {
	d.writes++
	for s := strings.TrimPrefix(string(p), "\r"); s != ""; {
		_, _, n, _ := ansi.DecodeSequence(s, ansi.NormalState, nil)
		if s[0] != ansi.ESC {
			line, rest, _ := strings.Cut(s, "\n")
			for row := range strings.SplitSeq(ansi.Hardwrap(line, d.width, true), "\n") {
				d.lines, d.row = append(d.lines[:d.row], row), d.row+1
			}
			s = rest
			continue
		}
		rows := 1
		_, _ = fmt.Sscan(s[2:n-1], &rows)
		switch s[n-1] {
		case 'A':
			d.row -= rows
			if rows >= max(2, d.height) {
				d.t.Errorf("moved up %d rows of %d", rows, d.height)
			}
		case 'B':
			d.row++
		case 'K':
			d.lines[d.row] = ""
		case 'J':
			d.lines = d.lines[:d.row]
		default:
			d.t.Errorf("unexpected sequence %q", s[:n])
		}
		s = s[n:]
	}
	return len(p), nil
}

func (d *display) String() string { return strings.Join(d.lines[:d.row], "\n") + "\n" }

func onDisplay(t *testing.T, width, height int) (*UI, *display) {
	d := &display{t: t, width: width, height: height}
	u := New(d, Options{})
	u.live, u.screen.size = true, func() (int, int) { return width, height }
	return u, d
}

// deploy reports a small deploy, and calls pause wherever time would pass.
func deploy(u *UI, pause func()) {
	u.Mask("hunter2")
	u.Start(progress.Header{App: "shop", Environment: "home", Context: "pi", Nodes: 2, Commit: "1ded273", Subject: "Fix backup\x1b[2J extraction"})
	for _, step := range []string{"COPY . .", "RUN make"} {
		u.Image(progress.Image{Name: "shop/api", Stage: progress.Building, Step: step})
		u.Verbose("shop/api", step)
		pause()
	}
	u.Image(progress.Image{Name: "shop/api", Stage: progress.Built, Took: 1200 * time.Millisecond})
	for _, sent := range []int64{0, 2000, 4000} {
		for _, node := range []string{"node2", "node1"} {
			u.Transfer(progress.Transfer{Image: "shop/api", Node: node, Sent: sent, Total: 4000, Done: sent == 4000})
		}
		pause()
	}
	u.Image(progress.Image{Name: "shop/api", Stage: progress.Built, Took: 1200 * time.Millisecond, Tag: "1ded273"})
	u.Image(progress.Image{Name: "shop/web", Stage: progress.Unchanged, Tag: "9f31c02"})
	pause()
	for i, detail := range []string{"probe failed", "", "probe failed"} {
		u.Workload(progress.Workload{Name: "deployment/api", Revision: 7, Ready: 1, Wanted: 2, Detail: detail})
		pause()
		if i == 0 {
			u.Output("api", "password hunter2\nrelease 1 is live")
		}
	}
	for range 2 {
		u.Workload(progress.Workload{Name: "deployment/api", Revision: 7, Ready: 2, Wanted: 2, Done: true})
		pause()
	}
	u.Close()
	u.Close()
}

func TestPlain(t *testing.T) {
	var b strings.Builder
	deploy(New(&b, Options{}), func() {})
	equal(t, b.String(), `shop → cluster pi, environment home (2 nodes)   1ded273 Fix backup extraction

  shop/api      building
  shop/api      built 1.2s   1ded273   node1 4 kB, node2 4 kB
  shop/web      unchanged    9f31c02
  deployment/api   revision 7   1/2 ready   probe failed
  api | password ***
  api | release 1 is live
  deployment/api   revision 7   2/2 ready

`)
	b.Reset()
	New(&b, Options{Verbose: true}).Verbose("shop/api", "RUN make")
	equal(t, b.String(), "  shop/api | RUN make\n")
}

func TestLiveCollapses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u, d := onDisplay(t, 80, 24)
		frames := ""
		deploy(u, func() {
			time.Sleep(time.Second)
			synctest.Wait()
			frames += d.String()
		})
		for _, want := range []string{"building 2s   RUN make", "4 kB of 8 kB, 2 kB/s   node1, node2", "1/2 ready\n    probe failed"} {
			if !strings.Contains(frames, want) {
				t.Errorf("no frame has %q:\n%s", want, frames)
			}
		}
		equal(t, d.String(), `shop → cluster pi, environment home (2 nodes)   1ded273 Fix backup extraction

  shop/api      built 1.2s   1ded273   node1 4 kB, node2 4 kB
  shop/web      unchanged    9f31c02

  api | password ***
  api | release 1 is live

  deployment/api   revision 7   2/2 ready

`)
	})
}

func TestLiveIsStillWhileNothingIsInProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u, d := onDisplay(t, 80, 24)
		u.Image(progress.Image{Name: "shop/web", Stage: progress.Unchanged})
		time.Sleep(time.Minute)
		synctest.Wait()
		if d.writes != 1 {
			t.Errorf("%d writes", d.writes)
		}
	})
}

func TestLiveLeavesNoTraceOnASmallTerminal(t *testing.T) {
	for _, size := range [][2]int{{80, 24}, {30, 6}, {12, 2}, {2, 1}} {
		synctest.Test(t, func(t *testing.T) {
			u, d := onDisplay(t, size[0], size[1])
			for _, stage := range []progress.Image{{Stage: progress.Building, Step: "RUN " + strings.Repeat("日本", 99)}, {Stage: progress.Built}, {Stage: progress.Built, Tag: "1"}} {
				for i := range 30 {
					stage.Name = fmt.Sprint("shop/", i)
					for node := range 20 {
						u.Transfer(progress.Transfer{Image: stage.Name, Node: fmt.Sprint("node", node), Sent: 1e6, Total: 2e6})
					}
					u.Image(stage)
				}
				time.Sleep(time.Second)
			}
			u.Close()
			all := strings.ReplaceAll(d.String(), "\n", "")
			if strings.Count(all, "20 MB to 20 nodes") != 30 || strings.ContainsAny(all, "…"+string(spinner)) {
				t.Errorf("at %v:\n%s", size, d)
			}
		})
	}
}

func TestFooterHasRoomForEveryPart(t *testing.T) {
	many := func(format string) (items []string) {
		for i := range 40 {
			items = append(items, fmt.Sprintf(format, i))
		}
		return items
	}
	parts := []FooterPart{
		{Items: many("web%d 1/1"), Layout: Across}, {Items: many("job%d has a long problem, which does not fit")}, {},
		{Items: many("./main.go:%d:2: undefined: someLongNameThatWraps"), Layout: Wrapped, Rows: 5}, {Items: []string{"keys"}},
	}
	u, d := onDisplay(t, 41, 24)
	u.SetFooter(parts...)
	equal(t, d.String(), strings.Repeat("─", 40)+`
web0 1/1   web1 1/1   web2 1/1
web3 1/1   web4 1/1   web5 1/1
web6 1/1   web7 1/1   and 32 more
job0 has a long problem, which does not…
job1 has a long problem, …   and 38 more
./main.go:0:2: undefined: someLongNameTh
atWraps
./main.go:1:2: undefined: someLongNameTh
atWraps
./main.go:2:2: undefined: someLongNameT…
keys
`)
	for _, size := range [][2]int{{80, 24}, {30, 6}, {12, 3}, {2, 1}} {
		u, d := onDisplay(t, size[0], size[1])
		u.SetFooter(parts...)
		u.Close()
		equal(t, d.String(), "\n")
	}
}
