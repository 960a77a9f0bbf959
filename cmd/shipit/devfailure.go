package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/shipit-k8s/shipit/internal/cluster/hook"
	"github.com/shipit-k8s/shipit/internal/cluster/rollout"
	"github.com/shipit-k8s/shipit/internal/dev"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/ui"
)

const (
	// gistLines is how many lines of a program's output the footer has.
	gistLines = 4
	// commandTail is how many of a command's last lines are kept for its failure.
	commandTail = 200
	// quoted begins each line of a program's output in an error.
	quoted = "\n  | "
)

// devFailure is an error as `dev` keeps it. All of its text is safe to print.
type devFailure struct {
	title string
	gist  []string
	whole string
}

// commandLog is the console, and remembers what the last command has printed, since the errors of `prepare` do not repeat that.
type commandLog struct {
	*ui.UI

	mu    sync.Mutex
	lines []string
}

// Note announces each command.
func (l *commandLog) Note(text string) {
	l.UI.Note(text)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = nil
}

func (l *commandLog) Output(source, line string) {
	l.UI.Output(source, line)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines[max(0, len(l.lines)-commandTail+1):], line)
}

// failure finds the output that belongs to an error. what is such as "the deploy failed".
func (l *commandLog) failure(what string, err error) devFailure {
	text := l.Safe(errorText(err))
	cause, _, _ := strings.Cut(text, "\n")
	var output []string
	for _, line := range strings.Split(text, quoted)[1:] {
		line, _, _ = strings.Cut(line, "\n") // advice may follow the last
		output = append(output, line)
	}
	if pod, ok := errors.AsType[*rollout.Failure](err); ok {
		output = safeLines(l.UI, pod.Logs)
	} else if output == nil {
		output = safeLines(l.UI, l.printedBy(err))
		text += strings.Join(append([]string{""}, output...), quoted)
	}
	if len(output) == 0 {
		return devFailure{what, gistOf(strings.Split(text, "\n"), 0), text}
	}
	return devFailure{what + ": " + cause, gistOf(output, firstError(output)), text}
}

func (l *commandLog) printedBy(err error) []string {
	if failed, ok := errors.AsType[*hook.Failure](err); ok {
		return failed.Log.Lines
	}
	if _, ofHooks := errors.AsType[dev.PrepareHooksError](err); !ofHooks && !errors.Is(err, ship.ErrPrepareFailed) {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.lines
}

func exitFailure(console *ui.UI, exit dev.Exit) devFailure {
	output := safeLines(console, exit.Output)
	title := ui.Text(fmt.Sprintf("%s ended (%s), and waits for a save", exit.Workload, exit.Status))
	gist := gistOf(output, firstError(output))
	// The error that was found may be an old one, which the program has survived.
	if last := gistOf(output, len(output)-1); len(last) > 0 && !slices.Contains(gist, last[0]) {
		gist = append(gist, last...)
	}
	where := ui.Text(fmt.Sprintf("container %s of pod %s ended: %s", exit.Container, exit.Pod, exit.Status))
	return devFailure{title, gist, strings.Join(append([]string{where}, output...), quoted)}
}

// safeLines masks the lines together, since a value may span several, and drops the blank ones.
func safeLines(console *ui.UI, lines []string) []string {
	lines = strings.Split(console.Safe(strings.Join(lines, "\n")), "\n")
	return slices.DeleteFunc(lines, func(line string) bool { return strings.TrimSpace(line) == "" })
}

// errorLine matches the two ways in which compilers and runtimes begin an error: with FILE:LINE, or with the word.
var errorLine = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^\S+\.\w+[:(]\d+|(?i)^\W*(?:error|fatal|panic)\b|(?:error|exception)(?:\[\w+\])?:`)
})

// firstError is the line from which output is worth reading: its first error, or else its last few lines.
func firstError(output []string) int {
	i := slices.IndexFunc(output, func(line string) bool {
		return errorLine().MatchString(line) && !strings.Contains(strings.ToLower(line), "warn")
	})
	if i < 0 {
		return len(output) - gistLines
	}
	return i
}

func gistOf(lines []string, from int) (gist []string) {
	from = max(0, from)
	for _, line := range lines[from:min(from+gistLines, len(lines))] {
		gist = append(gist, "  "+brief(line, 300))
	}
	return gist
}
