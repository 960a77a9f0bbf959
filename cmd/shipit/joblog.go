package main

import (
	"io"

	"github.com/shipit-k8s/shipit/internal/ui"
)

// childOutput returns the streams for a program whose output may be data, such as a dump. A stream passes
// unchanged, unless it is the log of a GitHub Actions job: that is cleaned, and mask is called first.
func (c *cli) childOutput(mask func()) (stdout, stderr io.Writer, flush func()) {
	var logs []io.WriteCloser
	cleaned := func(w io.Writer, isLog bool) io.Writer {
		if !isLog {
			return w
		}
		logs = append(logs, c.console().LogWriter(w))
		return logs[len(logs)-1]
	}
	stdout = cleaned(c.stdout, ui.ReadByRunner(c.stdout))
	stderr = cleaned(c.stderr, ui.ErrorsReadByRunner(c.stderr, c.stdout))
	if len(logs) > 0 {
		mask()
	}
	return stdout, stderr, func() {
		for _, log := range logs {
			_ = log.Close() // there is nowhere left to report it
		}
	}
}
