package e2e

import (
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// guideReader follows pages of the manual, block by block:
//
//	sh               is run, and must succeed. The folder and exported variables carry over
//	sh fails         must exit 1
//	sh background    runs until a block marked "sh after-ctrl-c"
//	text             is lines of the output of the block before it
//	# PATH           as the first line of any other block, is saved as that file
type guideReader struct {
	t *testing.T
	// app starts in the reader's home folder.
	app *harness.App
	// inLab are pairs of a page's text and what stands for it in the lab.
	inLab      []string
	background *harness.Process
}

// newGuideReader has installed shipit with the script.
func newGuideReader(t *testing.T) *guideReader {
	labtest.Soak(t)
	app := harness.Empty(t)
	harness.Lab(t, "push-images")
	app = app.With("HOME="+app.Dir, "PATH="+app.Path("my apps/bin")+":"+os.Getenv("PATH"), "STATE="+app.Cache+"/shell",
		"GIT_AUTHOR_NAME=Test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=Test", "GIT_COMMITTER_EMAIL=test@example.com")
	runInstaller(app, serveFolder(t, releaseFiles(t))).Exits(0)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Check(t, err)
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	harness.Check(t, listener.Close())
	return &guideReader{t: t, app: app, inLab: []string{"hello", app.Name, "8080", port, "python:3.13-alpine", "workstation:5000/flask:12"}}
}

// afterTutorial has the tutorial's app, committed but not deployed.
func afterTutorial(t *testing.T) *guideReader {
	r := newGuideReader(t)
	r.follow("docs/tutorial.md", "Make an app", "Set it up")
	return r
}

func (r *guideReader) project() *harness.App { return r.app.In(r.app.Name) }

func (r *guideReader) shell(script string) *harness.App {
	return withScript(r.app, `[ ! -f "$STATE" ] || . "$STATE"`+"\n"+script)
}

// follow does what a page says under these headings, or under all. It returns the output of the last block.
func (r *guideReader) follow(page string, headings ...string) (output string) {
	r.t.Helper()
	blocks := codeBlocks(strings.NewReplacer(r.inLab...).Replace(readManual(r.t, page)))
	for _, heading := range headings {
		if !slices.ContainsFunc(blocks, func(b codeBlock) bool { return b.heading == heading }) {
			r.t.Fatalf("%s has no block under %q", page, heading)
		}
	}
	for i, block := range blocks {
		switch {
		case len(headings) > 0 && !slices.Contains(headings, block.heading):
		case block.file() != "":
			r.project().Write(block.file(), block.text)
		case block.language == "sh":
			want := ""
			if i+1 < len(blocks) && blocks[i+1].language == "text" {
				want = blocks[i+1].text
			}
			output = r.run(block, want)
		case block.language != "text" || i == 0 || blocks[i-1].language != "sh":
			r.t.Fatalf("%s: this block is neither a command, its output nor a file:\n%s", page, block.text)
		}
	}
	return output
}

func (r *guideReader) run(block codeBlock, want string) (output string) {
	r.t.Helper()
	r.t.Logf("$ %s", block.text)
	code := 0
	switch block.mode {
	case "background":
		r.background = r.shell("exec " + block.text).Start()
		r.background.Await("http://")
		return ""
	case "after-ctrl-c":
		r.background.Interrupt()
		r.background.Wait().Exits(130)
	case "fails":
		code = 1
	}
	attempt := func() bool {
		result := r.shell("set -o pipefail\n" + block.text + `{ export -p; printf 'cd %q\n' "$PWD"; } >"$STATE"`).Run().Exits(code)
		output = result.Stderr + result.Stdout
		return len(absentLines(output, want)) == 0
	}
	if strings.HasPrefix(block.text, "curl ") { // a reader is slower than a synced save
		harness.Eventually(r.t, "the page "+want, attempt)
	} else if !attempt() {
		r.t.Errorf("the output lacks %q", absentLines(output, want))
	}
	return output
}

// varying are commits, times, sizes and padding.
var varying = regexp.MustCompile(`\b[0-9a-f]{7}\b|\b(\d+m)?[\d.]+m?s\b|[\d.]+ [kM]?B\b| +`)

func absentLines(output, want string) (absent []string) {
	fixed := func(text string) string { return strings.TrimSpace(varying.ReplaceAllString(text, "")) }
	for line := range strings.Lines(want) {
		if !strings.Contains(fixed(output), fixed(line)) {
			absent = append(absent, line)
		}
	}
	return absent
}

func TestSoakGuideTutorial(t *testing.T) {
	r := newGuideReader(t)
	r.follow("docs/tutorial.md")
	harness.Equal(t, "what is left", r.app.Kubectl("get", "deployments,services", "-o", "name"), "")
	harness.Equal(t, "images on a node", r.app.NodeImages("node1"), nil)
	harness.Equal(t, "git status", r.project().Git("status", "--porcelain"), "")
}

func TestSoakGuideK3s(t *testing.T) {
	r := afterTutorial(t)
	makeServer(t)
	r.app = r.app.Through("env", "-u", "KUBECONFIG")
	r.inLab = append(r.inLab, "pi@192.168.1.10", "deploy@node1")
	r.follow("docs/how-to/k3s-from-a-laptop.md")
	r.app.Exec("test", "!", "-e", ".kube")
}

func TestSoakGuideDevelop(t *testing.T) {
	r := afterTutorial(t)
	r.follow("docs/how-to/develop.md", "Say which programs reload their files", "Start it, and edit")
	harness.Equal(t, "releases after the save", len(r.project().History()), 1)
	r.follow("docs/how-to/develop.md", "Stop")
	harness.Equal(t, "releases after Ctrl-C", len(r.project().History()), 2)
}

func TestSoakGuideSOPS(t *testing.T) {
	r := afterTutorial(t)
	r.follow("docs/how-to/sops.md")
	if commits := r.project().Git("log", "--patch"); strings.Contains(commits, "-token") {
		t.Errorf("a value was committed:\n%s", commits)
	}
}

func TestSoakGuideHelm(t *testing.T) {
	r := afterTutorial(t)
	r.project().Up()
	harness.Matches(t, "the output", r.follow("docs/how-to/helm.md"), `(?s).*Version one\n`)
	harness.Equal(t, "deployments", r.app.Kubectl("get", "deployments", "-o", "name"), "deployment.apps/"+r.app.Name+"-chart")
}

func TestSoakGuideDevToProd(t *testing.T) {
	r := afterTutorial(t)
	dev, prod := r.app.Name+"-dev", r.app.Name+"-prod"
	t.Cleanup(func() {
		r.project().Run("down", "dev", "--yes")
		r.project().Run("down", "prod", "--yes")
		r.app.Kubectl("delete", "namespace", dev, prod, "--ignore-not-found", "--wait=false")
	})
	r.project().Up()
	harness.Matches(t, "the refusal", r.follow("docs/how-to/dev-to-prod.md"), `(?s).*--force.*`)
	image := func(namespace string) string {
		return r.app.Kubectl("-n", namespace, "get", "deployment/web", "-o", "jsonpath={..image}")
	}
	harness.Equal(t, "prod's image", image(prod), image(dev))
}

func TestSoakGuideAddANode(t *testing.T) {
	r := afterTutorial(t)
	r.project().Up()
	harness.AddNode(t, "node3", "")
	harness.Equal(t, "images on the new node", r.app.NodeImages("node3"), nil)
	r.shell(`echo cd >>"$STATE"`).Must()
	r.follow("docs/how-to/add-a-node.md")
	harness.Equal(t, "images after fill", r.app.NodeImages("node3"), r.app.NodeImages("node1"))
	harness.Equal(t, "releases", len(r.project().History()), 1)
}

func TestSoakGuideCI(t *testing.T) {
	r := afterTutorial(t)
	r.inLab = append(r.inLab, "registry.example/me", "http://workstation:5000/me")
	r.follow("docs/how-to/ci.md", "On a runner in your network")
	runner := r.runWorkflow("deploy.yaml", nil)
	harness.Matches(t, "the summary", runner.Read("summary"), `(?s)### .*release 1 is live.*`)

	r.follow("docs/how-to/ci.md", "On GitHub's runners, with a registry")
	r.app.Exec("rm", "-r", "my apps")
	runner = r.runWorkflow("push-and-deploy.yaml", map[string]string{
		"${{ vars.SHIPIT_RELEASE }}": serveFolder(t, releaseFiles(t)),
		"${{ secrets.KUBECONFIG }}":  r.app.Kubectl("config", "view", "--raw"),
	})
	harness.Matches(t, "the result", runner.Read("release.json"), `(?s)\{.*"release": 2,.*"dirty": false.*"ref": "workstation:5000/me/.*\}\n`)
}

// runWorkflow commits, and runs a workflow's `run` steps as GitHub's runner would. It returns $RUNNER_TEMP.
func (r *guideReader) runWorkflow(file string, expressions map[string]string) *harness.App {
	r.t.Helper()
	var workflow struct {
		Jobs map[string]struct {
			Steps []struct {
				Run string
				Env map[string]string
			}
		}
	}
	harness.Check(r.t, yaml.Unmarshal([]byte(r.project().Read(".github/workflows/"+file)), &workflow))
	r.project().Commit("Add " + file)
	temp := harness.Folder(r.t)
	temp.Write("path", "")
	for _, step := range workflow.Jobs["deploy"].Steps {
		env := []string{"GITHUB_ACTIONS=true", "RUNNER_TEMP=" + temp.Dir, "GITHUB_PATH=" + temp.Path("path"), "GITHUB_STEP_SUMMARY=" + temp.Path("summary")}
		for name, expression := range step.Env {
			env = append(env, name+"="+expressions[expression])
		}
		if step.Run != "" {
			withScript(r.project().With(env...), `while read -r added; do PATH=$added:$PATH; done <"$GITHUB_PATH"`+"\n"+step.Run).Must()
		}
	}
	return temp
}
