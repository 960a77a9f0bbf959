package hook

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func runLocally(t *testing.T, dir string, hooks ...config.Hook) (string, error) {
	var output bytes.Buffer
	console := ui.New(&output, ui.Options{})
	for i := range hooks {
		if hooks[i].Timeout == 0 {
			hooks[i].Timeout = time.Minute
		}
	}
	shell := Shell{Dir: dir, Vars: map[string]string{"SHIPIT_APP": "shop"}, Kubeconfig: []byte("selected\n")}
	err := Runner{Shell: shell, Report: console}.Run(t.Context(), "pre", hooks)
	console.Close()
	return output.String(), err
}

func TestLocalHooks(t *testing.T) {
	for name, test := range map[string]struct {
		hooks       []config.Hook
		says, fails string
	}{
		"environment": {hooks: []config.Hook{{Run: `echo $SHIPIT_APP $OWN $(cat "$KUBECONFIG") >&2`, Env: map[string]string{"OWN": "own"}}}, says: "pre | shop own selected"},
		"abort":       {hooks: []config.Hook{{Run: "exit 3"}, {Run: "touch reached"}}, fails: "the pre hook `exit 3` failed: exit status 3"},
		"first line":  {hooks: []config.Hook{{Run: "false\ntouch reached"}}, fails: "`false ...` failed"},
		"ignore":      {hooks: []config.Hook{{Run: "exit 3", OnFailure: "ignore"}, {Run: "printf next"}}, says: "pre 2 | next"},
		"retry":       {hooks: []config.Hook{{Run: "[ -e tried ] || { touch tried; exit 1; }; echo passed", OnFailure: "retry"}}, says: "pre | passed"},
		"retry ends":  {hooks: []config.Hook{{Run: "exit 3", OnFailure: "retry", Timeout: time.Second}}, fails: "within its timeout of 1s"},
		"long line":   {hooks: []config.Hook{{Run: "head -c 200000 /dev/zero | tr '\\0' x; echo; echo after"}}, says: "pre | after"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			output, err := runLocally(t, dir, test.hooks...)
			if !strings.Contains(output, test.says) {
				t.Errorf("the output lacks %q:\n%s", test.says, output)
			}
			if (err != nil) != (test.fails != "") || err != nil && !strings.Contains(err.Error(), test.fails) {
				t.Errorf("got %v, want %q", err, test.fails)
			}
			if _, err := os.Stat(filepath.Join(dir, "reached")); err == nil {
				t.Error("it went on after the failure")
			}
		})
	}
}

func TestTimeoutEndsAllThatAHookStarted(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	fifo := filepath.Join(dir, "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	// A FIFO ends only once its last writer has.
	read := make(chan []byte, 1)
	go func() { text, _ := os.ReadFile(fifo); read <- text }()
	_, err := runLocally(t, dir, config.Hook{Run: "(trap '' TERM; echo started; sleep 600) >fifo 2>&1 & wait", Timeout: 3 * time.Second})
	if err == nil || !strings.Contains(err.Error(), "did not finish within its timeout") {
		t.Errorf("got %v", err)
	}
	select {
	case text := <-read:
		if string(text) != "started\n" {
			t.Errorf("the child wrote %q", text)
		}
	case <-time.After(time.Minute):
		t.Error("the hook's child runs on")
	}
}

func TestTaskArguments(t *testing.T) {
	for script, want := range map[string]string{
		"printf '[%s]'":                "[a b][$c]",
		"printf '[%s]'\n":              "[a b][$c]",
		`echo "$2" "${1}"`:             "$c a b\n",
		`printf '[%s]' "$@" last`:      "[a b][$c][last]",
		`printf '[%s]' '{ print $1 }'`: "[{ print $1 }][a b][$c]",
		`printf '[%s]' "\$1"`:          "[$1][a b][$c]",
		`printf '[%s]' \' "$1"`:        "['][a b]",
	} {
		var output strings.Builder
		status, err := Shell{}.Task(t.Context(), "task", script, []string{"a b", "$c"}, nil, &output, io.Discard)
		if status != 0 || err != nil || output.String() != want {
			t.Errorf("%s: got %q, %d, %v; want %q", script, output.String(), status, err, want)
		}
	}
}

func TestTaskLeavesItsStatusAndNoCredentials(t *testing.T) {
	for script, want := range map[string]int{"exit 42": 42, "kill -s TERM $$": 143} {
		var path strings.Builder
		status, err := Shell{}.Task(t.Context(), "task", `printf %s "$KUBECONFIG"; `+script, nil, nil, &path, io.Discard)
		if status != want || err != nil {
			t.Errorf("%s: got %d, %v", script, status, err)
		}
		if _, err := os.Stat(path.String()); path.Len() == 0 || err == nil {
			t.Errorf("%s: the kubeconfig %q is left", script, path.String())
		}
	}
}
