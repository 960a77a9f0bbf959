package main

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"
)

// The tools that act on a save, besides registry.
const (
	dev      = "dev"
	tilt     = "tilt"
	noSync   = "no-sync" // `shipit dev` with an image that has no `sync`
	singleUp = "up"
	local    = "local" // the build and the start, outside any container
)

const (
	// startTimeout is long because a node takes minutes to unpack 100,000 files on a busy machine.
	startTimeout = 20 * time.Minute
	saveTimeout  = 5 * time.Minute
)

// tiltfile builds with the lab's BuildKit and pushes to its registry, since there is no Docker. It takes the app's
// name, the build context, and more arguments.
const tiltfile = `
analytics_settings(False)
version_settings(check_updates=False)
allow_k8s_contexts(k8s_context())
default_registry("workstation:5000")
k8s_yaml(kustomize("k8s/overlays/home"))
custom_build("%s/api",
    "buildctl build --progress quiet --frontend dockerfile.v0 --local context=%s --local dockerfile=services/api" +
    " --output type=image,name=$EXPECTED_REF,push=true,registry.insecure=true",
    ["services/api"], skips_local_docker=True, %s)
`

// site is a kind of app whose saves are timed.
type site struct {
	// setUp makes it of a sample with one service.
	setUp func(*app) error
	// address is where it answers just now.
	address func(*app) (string, error)
	// page is the file that is saved, and says the text in it that each save replaces.
	page, says string
	// build and start are the shell commands of the tool local.
	build, start string
	warmUps      int
	// rest comes before a save, so that what a tool does after one is not counted in the next. poll is the time
	// between requests, which take processor time from the tool.
	rest, poll time.Duration
}

// saveTimes has the seconds of each tool's saves.
type saveTimes map[string][]float64

// benchSaves compares `shipit dev` with Tilt's live update and, in a small context, with `shipit up`.
func benchSaves(opts options) error {
	compare := func(title string, target float64, tools ...string) error {
		times, err := sampleSite(opts.files).timeSaves(opts, tools)
		if err != nil {
			return err
		}
		fmt.Printf("| %d saves, %d more files | %s |\n| --- | ---: |\n", opts.saves, opts.files, title)
		for _, tool := range tools {
			fmt.Printf("| %s | %s |\n", tool, spread(times[tool], 3))
		}
		fmt.Printf("| %s as a share of %s | %s |\n\n", tools[0], tools[1], verdict(mean(times[tools[0]])/mean(times[tools[1]]), target))
		return nil
	}
	if err := compare("Save to served", 0.5, dev, tilt); err != nil || opts.files > 0 {
		return err
	}
	return compare("Save to deployed", 1, noSync, singleUp)
}

// sampleSite is a static page, with the tar that Tilt needs.
func sampleSite(files int) site {
	const setUp = `echo "    sync: $2" >>deploy.yaml
sed -i '/^COPY runtime/a RUN ["/bin/busybox", "--install", "-s", "/bin"]' services/api/Dockerfile
printf %s "$0" >Tiltfile
echo services/api/src/more >>.gitignore
for folder in $(seq $(($1 / 500))); do mkdir -p services/api/src/more/$folder; (cd services/api/src/more/$folder; seq 500 | xargs touch); done`
	return site{
		page: pageFile, says: "api v1", address: (*app).podAddress,
		warmUps: 2, rest: time.Duration(files) * 20 * time.Microsecond, poll: 3 * time.Millisecond,
		setUp: func(a *app) error {
			forTilt := fmt.Sprintf(tiltfile, a.name, ".", `live_update=[sync("services/api/src", "/www")]`)
			_, err := run(a.dir, "sh", "-ec", setUp, forTilt, fmt.Sprint(files), fmt.Sprint(a.tool == dev))
			return err
		},
	}
}

// session is a site under one tool.
type session struct {
	*app
	site
	verbose bool
	// process is the tool, if it stays running, or the program that local has started.
	process *exec.Cmd
}

var requestLines = regexp.MustCompile(`.*"GET / HTTP/.*\n`)

// timeSaves gives each tool an app of its own, and saves under them in turns.
func (s site) timeSaves(opts options, tools []string) (_ saveTimes, err error) {
	if err := os.Setenv("SAMPLE_SERVICES", "api"); err != nil {
		return nil, err
	}
	var sessions []*session
	defer func() {
		for _, each := range sessions {
			each.stop()
			if err != nil || opts.verbose {
				fmt.Fprintf(os.Stderr, "\n== %s\n%s", each.tool, requestLines.ReplaceAllString(each.log(), ""))
			}
		}
		for _, each := range sessions {
			err = errors.Join(err, each.remove())
		}
	}()
	for _, tool := range tools {
		a, err := newApp(tool)
		if err != nil {
			return nil, err
		}
		each := &session{app: a, site: s, verbose: opts.verbose}
		sessions = append(sessions, each)
		if err := each.begin(); err != nil {
			return nil, fmt.Errorf("starting %s: %w", tool, err)
		}
	}
	for _, each := range sessions {
		if err := each.await(startTimeout, 500*time.Millisecond, each.hasStarted); err != nil {
			return nil, fmt.Errorf("starting %s: %w", each.tool, err)
		}
	}
	times := saveTimes{}
	for i := -s.warmUps; i < opts.saves; i++ {
		for _, each := range sessions {
			seconds, err := each.save()
			if err != nil {
				return nil, fmt.Errorf("saving under %s: %w", each.tool, err)
			}
			fmt.Fprintf(os.Stderr, "  %-9s %6.3f s\n", each.tool, seconds)
			if i >= 0 {
				times[each.tool] = append(times[each.tool], seconds)
			}
		}
	}
	return times, nil
}

func (s *session) begin() error {
	if err := s.setUp(s.app); err != nil {
		return err
	}
	if _, err := run("", "kubectl", "create", "namespace", s.name); err != nil {
		return err
	}
	switch s.tool {
	case dev, noSync:
		return s.launch(s.shipit("dev"))
	case tilt:
		return s.launch(s.command(tilt, "up", "--stream", "--port", "0"))
	}
	return s.update()
}

// update is what a user runs after a save, if the tool does not watch.
func (s *session) update() error {
	switch s.tool {
	case singleUp:
		return s.shipit("up").Run()
	case registry:
		return s.command(script("baseline"), registry).Run()
	case local:
		if err := s.locally(s.build).Run(); err != nil || s.start == "" {
			return err
		}
		s.stop()
		return s.launch(s.locally(s.start))
	}
	return nil
}

// command appends its output to the log.
func (s *session) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command("sh", append([]string{"-c", `exec "$@" >>"$0" 2>&1`, filepath.Join(s.work, "log"), program}, args...)...)
	cmd.Dir = s.dir
	cmd.Env = append(cmd.Environ(),
		"XDG_CACHE_HOME="+s.work+"/cache", "XDG_RUNTIME_DIR="+s.work, "TILT_DEV_DIR="+s.work, "TILT_DISABLE_ANALYTICS=1")
	return cmd
}

func (s *session) shipit(args ...string) *exec.Cmd {
	if s.verbose {
		args = append(args, "-v")
	}
	return s.command(os.Getenv("SHIPIT_BIN"), args...)
}

// locally has the stand-ins' Go and Node.js, and none of the user's settings for them.
func (s *session) locally(command string) *exec.Cmd {
	path := os.Getenv("LAB_TOOLS") + "/nodejs/bin:" + os.Getenv("PATH")
	return s.command("env", "-i", "-C", "services/api", "PATH="+path, "HOME="+s.work, "GOCACHE="+os.Getenv("GOCACHE"),
		"npm_config_update_notifier=false", "sh", "-c", command)
}

// launch gives local's program a process group, since npm passes no kill on. The other tools stay in this one, so
// that Ctrl-C ends them.
func (s *session) launch(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: s.tool == local}
	err := cmd.Start()
	if err == nil {
		s.process = cmd
	}
	return err
}

func (s *session) stop() {
	if s.process == nil {
		return
	}
	pid := s.process.Process.Pid
	if s.tool == local {
		pid = -pid
	}
	_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended
	_ = s.process.Wait()
	s.process = nil
}

func (s *session) log() string {
	log, _ := os.ReadFile(filepath.Join(s.work, "log")) // it may not exist yet
	return string(log)
}

func (s *session) hasStarted() bool {
	return (s.tool != dev && s.tool != noSync || strings.Contains(s.log(), "watching for changes")) && s.answers()
}

func (s *session) answers() bool {
	address, err := s.address(s.app)
	return err == nil && s.answersAt(address)
}

// client connects anew for each request, since a kept connection would stay with the old pod.
var client = http.Client{Timeout: time.Second, Transport: &http.Transport{
	DisableKeepAlives: true, DialContext: (&net.Dialer{Timeout: 100 * time.Millisecond}).DialContext,
}}

func (s *session) answersAt(address string) bool {
	if s.tool == local && s.start == "" { // the build has ended, and any server of files would do
		return true
	}
	response, err := client.Get("http://" + address + ":8080")
	if err != nil {
		return false
	}
	defer func() { _ = response.Body.Close() }()
	served, _ := io.ReadAll(response.Body)
	return strings.Contains(string(served), s.says)
}

func (s *session) await(limit, poll time.Duration, done func() bool) error {
	for began := time.Now(); !done(); time.Sleep(poll) {
		if time.Since(began) > limit {
			return fmt.Errorf("no answer with %q after %s", s.says, limit)
		}
	}
	return nil
}

// save writes text that no cache has seen. A deploy is timed until it ends, and all else until the new answer.
func (s *session) save() (seconds float64, err error) {
	time.Sleep(s.rest)
	if err := settle(); err != nil {
		return 0, err
	}
	address, err := s.address(s.app)
	if err != nil {
		return 0, err
	}
	done := func() bool { return s.tool == singleUp || s.tool == registry || s.answersAt(address) }
	if s.tool == noSync {
		before := strings.Count(s.log(), " is live")
		done = func() bool { return strings.Count(s.log(), " is live") > before }
	}
	file, text := filepath.Join(s.dir, s.page), rand.Text()
	source, err := os.ReadFile(file)
	if err != nil {
		return 0, err
	}
	source, s.says = bytes.Replace(source, []byte(s.says), []byte(text), 1), text
	pause()

	began := time.Now()
	if err := os.WriteFile(file, source, 0o644); err != nil {
		return 0, err
	}
	if err := s.update(); err != nil {
		return 0, err
	}
	if err := s.await(saveTimeout, s.poll, done); err != nil {
		return 0, err
	}
	return time.Since(began).Seconds(), s.await(saveTimeout, 200*time.Millisecond, s.answers)
}
