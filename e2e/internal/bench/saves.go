package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const (
	tilt     = "tilt"
	noSync   = "no-sync" // `shipit dev` with an image that has no `sync`
	singleUp = "up"

	// startTimeout is long because a node takes minutes to unpack 100,000 files on a busy machine.
	startTimeout = 20 * time.Minute
	saveTimeout  = 2 * time.Minute
)

// tiltfile builds with the lab's BuildKit and pushes to its registry, since there is no Docker.
const tiltfile = `
analytics_settings(False)
version_settings(check_updates=False)
allow_k8s_contexts(k8s_context())
default_registry("workstation:5000")
k8s_yaml(kustomize("k8s/overlays/home"))
custom_build("%s/api",
    "buildctl build --progress quiet --frontend dockerfile.v0 --local context=. --local dockerfile=services/api" +
    " --output type=image,name=$EXPECTED_REF,push=true,registry.insecure=true",
    ["services/api"], skips_local_docker=True, live_update=[sync("services/api/src", "/www")])
`

// benchSaves compares `shipit dev` with Tilt's live update and, in a small context, with `shipit up`.
func benchSaves(saves, files int) error {
	err := compareSaves(saves, files, "Save to served", 0.5, shipit, tilt)
	if err == nil && files == 0 {
		fmt.Println()
		err = compareSaves(saves, files, "Save to deployed", 1, noSync, singleUp)
	}
	return err
}

// compareSaves saves under two tools in turns. target is the first one's share of the second's time.
func compareSaves(saves, files int, title string, target float64, tools ...string) (err error) {
	var apps []*app
	for _, tool := range tools {
		a, failure := newDevApp(tool, files)
		if failure != nil {
			return failure
		}
		defer func() { err = errors.Join(err, a.remove()) }()
		began := time.Now()
		stop, failure := a.startDev()
		if failure != nil {
			return failure
		}
		defer stop()
		if err := a.awaitStart(); err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "%s has started after %.0f s\n", tool, time.Since(began).Seconds())
		apps = append(apps, a)
	}
	times := map[string][]float64{}
	for i := -2; i < saves; i++ { // the first two warm up
		for _, a := range apps {
			seconds, err := a.save(time.Duration(files) * 20 * time.Microsecond)
			if err != nil {
				return fmt.Errorf("%s: %w\n%s", a.tool, err, a.log())
			}
			fmt.Fprintf(os.Stderr, "  %-9s %6.3f s\n", a.tool, seconds)
			if i >= 0 {
				times[a.tool] = append(times[a.tool], seconds)
			}
		}
	}
	fmt.Printf("| %d saves, %d more files | %s |\n| --- | ---: |\n", saves, files, title)
	for _, tool := range tools {
		fmt.Printf("| %s | %.3f ± %.3f s |\n", tool, mean(times[tool]), standardError(times[tool]))
	}
	fmt.Printf("| %s as a share of %s | %s |\n", tools[0], tools[1], verdict(mean(times[tools[0]])/mean(times[tools[1]]), target))
	return nil
}

// newDevApp has one service, with the tar that Tilt needs.
func newDevApp(tool string, files int) (*app, error) {
	if err := os.Setenv("SAMPLE_SERVICES", "api"); err != nil {
		return nil, err
	}
	a, err := newApp(tool)
	if err != nil {
		return nil, err
	}
	const setUp = `echo "    sync: $3" >>deploy.yaml
sed -i '/^COPY runtime/a RUN ["/bin/busybox", "--install", "-s", "/bin"]' services/api/Dockerfile
printf %s "$0" >Tiltfile
echo services/api/src/more >>.gitignore
for folder in $(seq $(($1 / 500))); do mkdir -p services/api/src/more/$folder; (cd services/api/src/more/$folder; seq 500 | xargs touch); done
kubectl create namespace "$2"`
	_, err = run(a.dir, "sh", "-ec", setUp, fmt.Sprintf(tiltfile, a.name), fmt.Sprint(files), a.name, fmt.Sprint(tool == shipit))
	return a, err
}

// command appends its output to the app's log.
func (a *app) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command("sh", append([]string{"-c", `exec "$@" >>"$0" 2>&1`, filepath.Join(a.work, "log"), program}, args...)...)
	cmd.Dir = a.dir
	cmd.Env = append(cmd.Environ(), "XDG_CACHE_HOME="+a.work+"/cache", "XDG_RUNTIME_DIR="+a.work, "TILT_DEV_DIR="+a.work, "TILT_DISABLE_ANALYTICS=1")
	return cmd
}

func (a *app) log() string {
	log, _ := os.ReadFile(filepath.Join(a.work, "log")) // it may not exist yet
	return string(log)
}

func (a *app) startDev() (stop func(), err error) {
	cmd := a.command(os.Getenv("SHIPIT_BIN"), "dev")
	switch a.tool {
	case singleUp:
		return func() {}, a.command(os.Getenv("SHIPIT_BIN"), "up").Run()
	case tilt:
		cmd = a.command(tilt, "up", "--stream", "--port", "0")
	}
	return func() { _ = cmd.Process.Signal(syscall.SIGKILL); _ = cmd.Wait() }, cmd.Start()
}

func (a *app) awaitStart() error {
	for deadline := time.Now().Add(startTimeout); time.Now().Before(deadline); time.Sleep(time.Second) {
		if (a.tool == tilt || a.tool == singleUp || strings.Contains(a.log(), "watching for changes")) && a.checkPage() == nil {
			return nil
		}
	}
	return fmt.Errorf("%s has not deployed:\n%s", a.tool, a.log())
}

// save first rests, so that what a tool does after one save is not counted in the next.
func (a *app) save(rest time.Duration) (seconds float64, err error) {
	address, err := a.podAddress()
	if err != nil {
		return 0, err
	}
	time.Sleep(rest)
	pause()
	page := rand.Text()
	done := func() bool { return serves(address, page) }
	if a.tool == noSync || a.tool == singleUp {
		before := strings.Count(a.log(), " is live")
		done = func() bool { return strings.Count(a.log(), " is live") > before }
	}
	began := time.Now()
	if err := os.WriteFile(filepath.Join(a.dir, pageFile), []byte(page), 0o644); err != nil {
		return 0, err
	}
	if a.tool == singleUp {
		if err := a.command(os.Getenv("SHIPIT_BIN"), "up").Run(); err != nil {
			return 0, err
		}
	}
	for ; !done(); time.Sleep(3 * time.Millisecond) {
		if time.Since(began) > saveTimeout {
			return 0, errors.New("the save did not arrive")
		}
	}
	return time.Since(began).Seconds(), a.checkPage()
}

func serves(address, page string) bool {
	response, err := (&http.Client{Timeout: time.Second}).Get("http://" + address + ":8080")
	if err != nil {
		return false
	}
	defer func() { _ = response.Body.Close() }()
	served, _ := io.ReadAll(response.Body)
	return strings.TrimSpace(string(served)) == page
}
