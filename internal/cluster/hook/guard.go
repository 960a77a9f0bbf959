package hook

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// guardScript cleans up when its input closes, which it does when shipit dies. It may first be sent a process group to end.
const guardScript = `read -r group; read -r _; rm -f -- "$1"; [ -z "$group" ] || kill -s TERM -- "-$group"`

// guard is a small process that outlives a killed shipit. It removes a command's copy of the
// credentials, and ends a hook that the next deploy would otherwise run beside.
type guard struct {
	kubeconfig string
	process    *exec.Cmd
	input      io.WriteCloser
}

func newGuard(kubeconfig []byte) (*guard, error) {
	file, err := os.CreateTemp("", "shipit-kubeconfig-")
	if err != nil {
		return nil, err
	}
	g := &guard{kubeconfig: file.Name(), process: exec.Command("/bin/sh", "-c", guardScript, "shipit", file.Name())}
	g.process.Env = []string{"PATH=/bin:/usr/bin:" + os.Getenv("PATH")}
	g.process.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // Ctrl-C must not reach the guard.
	if g.input, err = g.process.StdinPipe(); err == nil {
		err = g.process.Start()
	}
	if err == nil {
		_, err = file.Write(kubeconfig)
	}
	if err = errors.Join(err, file.Close()); err != nil {
		g.stop()
		return nil, err
	}
	return g, nil
}

// watch names the process group to end. The write fails only if the guard has exited.
func (g *guard) watch(group int) { _, _ = fmt.Fprintln(g.input, group) }

// stop ends the guard, once the command has ended.
func (g *guard) stop() {
	_ = os.Remove(g.kubeconfig)
	if g.process.Process != nil {
		_ = g.process.Process.Kill()
		_ = g.process.Wait() // The only error is that it was killed.
	}
}
