package ui

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
)

var parentField = regexp.MustCompile(`(?m)^PPid:\s*(\d+)$`)

// ReadByRunner reports whether w is known to go straight to the log of a GitHub Actions job. A pipe to another
// program of the step, such as gzip, does not. Only /proc tells the two apart, so it is false on macOS.
func ReadByRunner(w io.Writer) bool {
	pipe := pipeOf(w)
	if pipe == nil || !InGitHubActions() {
		return false
	}
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", runnerProcess())) // the pattern is valid
	return slices.ContainsFunc(descriptors, func(path string) bool {
		// A process that has the pipe as its own output writes to it.
		if name := filepath.Base(path); name == "1" || name == "2" {
			return false
		}
		info, err := os.Stat(path)
		return err == nil && os.SameFile(info, pipe)
	})
}

// ErrorsReadByRunner is ReadByRunner for standard error. That carries no data, so it is also taken for the log where
// /proc cannot tell, unless it goes to a file or is joined with standard output.
func ErrorsReadByRunner(stderr, stdout io.Writer) bool {
	pipe := pipeOf(stderr)
	return InGitHubActions() && pipe != nil && !os.SameFile(pipe, pipeOf(stdout)) || ReadByRunner(stderr)
}

// pipeOf returns nil unless w is a pipe or a socket.
func pipeOf(w io.Writer) os.FileInfo {
	if file, isFile := w.(*os.File); isFile {
		if info, err := file.Stat(); err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeSocket) != 0 {
			return info
		}
	}
	return nil
}

// runnerProcess finds the nearest ancestor that is not part of the job's step. It returns 0 if there is none.
func runnerProcess() int {
	for pid := os.Getppid(); ; {
		environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)) // another user's process is no part of the step
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		parent := parentField.FindSubmatch(status)
		if parent == nil {
			return 0
		}
		if !bytes.Contains(environment, []byte("GITHUB_ACTIONS=true")) || bytes.HasPrefix(status, []byte("Name:\tRunner.Worker\n")) {
			return pid
		}
		pid, _ = strconv.Atoi(string(parent[1])) // the pattern matched digits
	}
}
