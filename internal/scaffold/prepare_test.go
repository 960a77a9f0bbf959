package scaffold

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func (r result) prepare(env string) (commands []string) {
	for _, hook := range r.config(env).Hooks.Prepare {
		commands = append(commands, hook.Run)
	}
	return commands
}

func copying(sources string) tree {
	return tree{"api/Dockerfile": "FROM alpine\nCOPY " + sources + " /app/\n", "k8s/a.yaml": deployment("api", "me/api")}
}

func workflow(steps string) string { return "jobs:\n  a:\n    steps:\n" + steps }

func TestPrepareHooks(t *testing.T) {
	for name, test := range map[string]struct {
		copies string
		files  tree
		want   string // one command a line
	}{
		"Maven in a Makefile": {"target/*.jar", tree{
			"api/pom.xml": "", "api/mvnw": "",
			"Makefile":                   "run:\n\tcd api && ./mvnw spring-boot:run\nall:\n\tcd api && ./mvnw verify\njar:\n\t@cd api && ./mvnw -B package -Drevision=$(shell touch ran) -DskipTests\n",
			".github/workflows/main.yml": workflow("      - {run: mvn package, working-directory: api}\n"),
		}, "cd api && sh ./mvnw -B package -DskipTests"},
		"the workflow that builds the image": {"target/a.jar", tree{
			"pom.xml": "", "api/pom.xml": "", "README.md": "Run `mvn install`.\n",
			".github/workflows/ci.yml":    workflow("      - run: mvn package\n"),
			".github/workflows/image.yml": workflow("      - run: mvn -pl other package\n      - run: docker compose run --rm maven mvn -pl api -am package\n      - run: docker build api\n"),
		}, "docker compose run --rm maven mvn -pl api -am package"},
		"a tool that is not read": {"build/libs/*.jar", tree{"api/build.gradle.kts": "", "README.md": "- `gradle :api:bootJar`\n"}, ""},
		"Go in a script": {"bin/api", tree{
			"cmd/api/main.go": "", "api/a": "",
			"scripts/build.sh": "export CGO_ENABLED=0\nROOT=$(dirname \"$0\")/..\ncd \"$ROOT\"\nGOOS=darwin go build -o api/bin/api ./cmd/api\n" +
				"go build -ldflags \"-X main.v=$(git describe)\" -o \"$PWD/api/bin/api\" ./cmd/api\n",
		}, "CGO_ENABLED=0 GOOS=linux go build -buildvcs=false -o ./api/bin/api ./cmd/api"},
		"Go with no output": {"server", tree{
			"api/cmd/server/main.go": "", "api/Makefile": "export GOARCH := arm64\nall:\n\tgo build -ldflags '-s -w' ./cmd/server\n",
		}, "cd api && GOOS=linux GOARCH=arm64 go build -buildvcs=false -ldflags '-s -w' ./cmd/server"},
		"two programs in Tilt": {"out", tree{
			"api/a/main.go": "", "api/b/main.go": "",
			"Tiltfile": "command = 'GOOS=linux go build -o out/a ./a'\nif os.name == 'nt':\n  command = 'a.bat'\n" +
				"local_resource('a', command, dir='api')\nlocal_resource('b', cmd='cd api; go build -o out/b ./b')\nlocal('touch ran')\n",
		}, "cd api && GOOS=linux go build -buildvcs=false -o out/a ./a\ncd api && GOOS=linux go build -buildvcs=false -o out/b ./b"},
		"Go with its own -buildvcs": {"server", tree{
			"api/main.go":  "",
			"api/Makefile": "all:\n\tenv GOARCH=arm64 go build -buildvcs=true -o server .\n",
		}, "cd api && GOOS=linux GOARCH=arm64 go build -buildvcs=false -o server ."},

		"another project's command": {"target", tree{"api/a": "", "web/pom.xml": "", "web/Makefile": "a:\n\tmvn package\n"}, ""},
		"a file that none makes":    {"data.json", tree{"api/pom.xml": "", "api/Makefile": "a:\n\tmvn package\n"}, ""},
		"an unknown output":         {"bin", tree{"api/main.go": "", "api/build.sh": "go build -o bin/$1 .\n"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := propose(t, copying(test.copies).with(test.files))
			same(t, "hooks", strings.Join(r.prepare(""), "\n"), test.want)
			text := string(r.YAML)
			same(t, "a hook is marked", strings.Contains(text, "CHECK: a command from"), test.want != "")
			same(t, "the lack is marked", strings.Contains(text, "CHECK: the context lacks"), test.want == "")
			if exists("ran") || exists(filepath.Join(r.dir, "ran")) {
				t.Error("a command was run")
			}
		})
	}
}

// builder is a project that any of the tools could build, with a script.
func builder(copies, script string) tree {
	return copying(copies).with(tree{
		"api/pom.xml": "", "api/main.go": "", "api/build.sh": script + "\n",
	})
}

func TestOnlyAPlainBuildBecomesAHook(t *testing.T) {
	for _, tool := range []struct {
		copies, plain string
		refused       []string
	}{
		{"target/*.jar", "mvn -B -s .mvn/s.xml -Pprod clean package -Dmaven.test.skip=true", []string{
			"mvn package docker:push k8s:apply", "mvn clean install deploy", "mvn package -Dquarkus.kubernetes.deploy=true", "mvn -Prelease package",
			"mvn package -Ddb.password=hunter2", "mvn package -Ddocker.skip=false", "docker compose run -e DB_PASSWORD=hunter2 m mvn package",
			"docker compose run m ssh host mvn package", "mvn -s $SETTINGS package", "mvn -P $PROFILE clean package", "mvn -s $HOME/.m2/s.xml package",
			"mvn $FLAGS package", "mvn '' package", "mvn 'clean package'", "mvn package builds the jar and then you deploy it", "MAVEN_ARGS=deploy mvn package",
		}},
		{"server", "GOOS=linux go build -buildvcs=false -ldflags '-s -w' -trimpath -o server .", []string{
			"KEY=hunter2; go build -ldflags \"-X main.apiKey=$KEY\" -o server .", "go build -toolexec ./upload -o server .", "go build -tags $TAGS -o server .",
			"GOPROXY=https://u:hunter2@example.com go build -o server .", "go build -o server and run it",
		}},
	} {
		for _, command := range tool.refused {
			t.Run(command, func(t *testing.T) {
				t.Parallel()
				r := propose(t, builder(tool.copies, command))
				same(t, "hooks", r.prepare(""), nil)
				same(t, "the lack is marked", strings.Contains(string(r.YAML), "CHECK: the context lacks"), true)
				same(t, "a secret is written", strings.Contains(string(r.YAML), "hunter2"), false)
				r = propose(t, builder(tool.copies, command+"\n"+tool.plain))
				same(t, "hooks, with a plain build after it", r.prepare(""), []string{"cd api && " + tool.plain})
			})
		}
	}
}

func TestPrepareHookDoesNotPickAnArchitecture(t *testing.T) {
	const both = "GOARCH=arm64 go build -o server-arm64 .\nGOARCH=amd64 go build -o server-amd64 ."
	const build = "cd api && GOOS=linux GOARCH=arm64 go build -buildvcs=false -o server-arm64 ."
	for _, test := range []struct {
		copies, script string
		want           []string
	}{
		{"server", "GOARCH=arm64 go build -o server .\nGOARCH=amd64 go build -o server .", nil},
		{"server", "if pi; then A=arm64; else A=amd64; fi; GOARCH=$A go build -o server .", nil},
		{"server", "for a in arm64 amd64; do GOARCH=$a go build -o server .; done", nil},
		{"server-arm64", both, []string{build}},
		{"server-*", both, []string{build, strings.ReplaceAll(build, "arm64", "amd64")}},
	} {
		same(t, test.script, propose(t, builder(test.copies, test.script)).prepare(""), test.want)
	}
}

func TestNoPrepareHookInAFolderThatTheShellCannotName(t *testing.T) {
	r := propose(t, tree{
		"Dockerfile": "FROM alpine\nCOPY a\x01b/target /\n", "a\x01b/pom.xml": "", "a\x01b/Makefile": "a:\n\tmvn package\n", "k8s/a.yaml": deployment("api", "me/api"),
	})
	same(t, "hooks", r.prepare(""), nil)
	r.wantText("file's lines", []string{string(r.YAML)}, "CHECK: the context lacks")
}

func run(t *testing.T, dir, script string) {
	t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir = dir
	command.Env = append(os.Environ(), "GOFLAGS=-buildvcs=auto") // Go's default, which this machine may have changed
	if out, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
}

func TestFilesOfAnEarlierCompile(t *testing.T) {
	for _, test := range []struct {
		ignore, command string
		hook, marked    bool
	}{
		{"target", "mvn package", true, false},
		{"target", "gradle jar", false, true},
		{"", "mvn package", false, false},
	} {
		dir := copying("target").with(tree{
			"api/pom.xml": "", "api/target/a.jar": "", "api/Makefile": "a:\n\t" + test.command, ".gitignore": test.ignore,
		}).write(t)
		run(t, dir, "git init -q")
		proposal, err := Propose(t.Context(), dir, t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		text := string(proposal.YAML)
		same(t, "there is a hook", strings.Contains(text, "run: cd api && mvn package"), test.hook)
		same(t, "old files are marked", strings.Contains(text, "CHECK: git ignores target"), test.marked)
	}
}

func TestACommitDoesNotChangeWhatTheGoHookMakes(t *testing.T) {
	t.Parallel()
	r := propose(t, tree{
		"Dockerfile": "FROM scratch\nCOPY server /\n", "k8s/a.yaml": deployment("api", "me/my-shop"),
		"go.mod": "module shop\n\ngo 1.21\n", "main.go": "package main\n\nfunc main() {}\n",
		"Makefile": "a:\n\tgo build -o server .\n", ".gitignore": "server\n",
	})
	run(t, r.dir, "git init -q")
	commitAndBuild := func(command string) string {
		run(t, r.dir, "echo more >>README.md; git add -A; rm -f server\n"+
			"git -c user.name=Test -c user.email=test@example.com -c commit.gpgsign=false commit -qm Edit\n"+command)
		program, err := os.ReadFile(filepath.Join(r.dir, "server"))
		if err != nil {
			t.Fatal(err)
		}
		return string(program)
	}
	hook := strings.Join(r.prepare(""), "\n")
	first := commitAndBuild(hook)
	same(t, "the hook makes the same program", commitAndBuild(hook) == first, true)

	const own = "GOOS=linux go build -o server ."
	first = commitAndBuild(own)
	same(t, "the project's own command makes the same program", commitAndBuild(own) == first, false)
}

func TestPrepareHookIsOnlyInTheEnvironmentsThatNeedIt(t *testing.T) {
	r := propose(t, tree{
		"my api/Dockerfile": "FROM alpine\nCOPY target /\n", "my api/pom.xml": "", "my api/Makefile": "a:\n\tmvn package\n",
		"k8s/dev/a.yaml": deployment("api", "me/my-api"), "k8s/prod/a.yaml": deployment("api", "nginx"),
	})
	same(t, "dev", r.prepare("dev"), []string{"cd 'my api' && mvn package"})
	same(t, "prod", r.prepare("prod"), nil)
}

func TestPrepareHookWithNoManifests(t *testing.T) {
	r := propose(t, tree{"Dockerfile": "FROM nginx\nCOPY target /www\nEXPOSE 80\n", "pom.xml": "", "Makefile": "a:\n\tmvn package\n"})
	r.wantText("file's lines", []string{string(r.YAML)}, "run: mvn package")
}

func TestFilesThatCannotBeParsedAreMarked(t *testing.T) {
	for name, text := range map[string]string{
		"skaffold.yaml": "build: [", "Tiltfile": "docker_build(", ".github/workflows/a.yml": "jobs: {",
		"compose.yaml": "services: [", "compose.yml": "services: {a: {extends: {service: b, file: 1}}}", "a.sh": "docker build '", "web/Dockerfile": "no stage\n", "Makefile": "a\xff",
	} {
		r := propose(t, copying(".").with(tree{name: text}))
		r.wantText("file's lines", []string{string(r.YAML)}, "# CHECK: init could not read "+name+": ")
	}
}

func TestToolsFilesMayBeLinks(t *testing.T) {
	dir := copying("target").with(tree{"api/pom.xml": "", "shared/rules": "\ufeffa:\r\n\tmvn package\r\n"}).write(t)
	for link, target := range map[string]string{"api/Makefile": "../shared/rules", "skaffold.yaml": "gone"} {
		if err := os.Symlink(target, filepath.Join(dir, link)); err != nil {
			t.Fatal(err)
		}
	}
	proposal, err := Propose(t.Context(), dir, t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	r := result{t: t}
	r.wantText("file's lines", []string{string(proposal.YAML)}, "run: cd api && mvn package")
	r.wantText("doubts", proposal.Doubts, "could not read skaffold.yaml: no such file")
}
