package embedded

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/moby/buildkit/executor"
	resources "github.com/moby/buildkit/executor/resources/types"
)

// runtimeDirs are where distributions keep the runc that their containerd uses.
var runtimeDirs = []string{
	"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin",
	"/var/lib/rancher/k3s/data/current/bin",
	"/var/lib/rancher/rke2/bin",
	"/var/lib/k0s/bin",
	"/snap/microk8s/current/bin",
}

// findRuntime returns the program that runs RUN steps on the machine whose files are at root, or "".
func findRuntime(root string) string {
	search := func(dirs []string, name string) string {
		for _, dir := range dirs {
			if path, err := exec.LookPath(filepath.Join(root, dir, name)); err == nil && filepath.IsAbs(dir) {
				return path
			}
		}
		return ""
	}
	usual := append(filepath.SplitList(os.Getenv("PATH")), runtimeDirs...)
	if path := search(usual, "runc"); path != "" {
		return path
	}
	if path := search(containerdDirs(root), "runc"); path != "" {
		return path
	}
	return search(usual, "crun")
}

// containerdDirs returns the folders that root's running containerds and their shims came from.
// That finds a k3s with a data folder of its own choosing.
func containerdDirs(root string) (dirs []string) {
	links, _ := filepath.Glob(filepath.Join(root, "proc", "[0-9]*", "exe"))
	for _, link := range links {
		program, err := os.Readlink(link)
		if err != nil || !strings.HasPrefix(filepath.Base(program), "containerd") {
			continue
		}
		// Only root's processes count: anyone can name a program containerd, and the runc beside it will run as root.
		if status, err := os.ReadFile(filepath.Join(filepath.Dir(link), "status")); err == nil && strings.Contains(string(status), "\nUid:\t0\t0\t") {
			dirs = append(dirs, filepath.Dir(program))
		}
	}
	return dirs
}

// noRuntime is the executor of a machine that has no runc.
type noRuntime struct{}

var errNoRuntime = errors.New("RUN needs runc, and this machine has none\n  install runc or containerd, or choose another builder")

func (noRuntime) Run(context.Context, string, executor.Mount, []executor.Mount, executor.ProcessInfo, chan<- struct{}) (resources.Recorder, error) {
	return nil, errNoRuntime
}

func (noRuntime) Exec(context.Context, string, executor.ProcessInfo) error { return errNoRuntime }
