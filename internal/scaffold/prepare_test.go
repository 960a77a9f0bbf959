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
		"Gradle in a README": {"build/libs/*.jar", tree{
			"settings.gradle.kts": "", "api/build.gradle.kts": "", "README.md": "- `gradle :web:bootJar`\n- `gradle :api:bootJar`\n",
		}, "gradle :api:bootJar"},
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
		"Go with -C, which has to come first": {"server", tree{
			"api/main.go": "", "Makefile": "all:\n\tgo build -C api -buildvcs=true -o server .\n",
		}, "GOOS=linux go build -C api -buildvcs=false -o server ."},
		"npm for two folders": {"dist/a dist/b", tree{
			"api/package.json": "", "web/package.json": "",
			"build.sh": "npm --prefix web run build\n  npm install build\n  NODE_ENV=production npm --prefix api run build\n",
		}, "NODE_ENV=production npm --prefix api run build"},

		"another project's command": {"dist", tree{"api/a": "", "web/package.json": "", "web/Makefile": "a:\n\tnpm run build\n"}, ""},
		"a file that none makes":    {"data.json", tree{"api/package.json": "", "api/Makefile": "a:\n\tnpm run build\n"}, ""},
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
		"api/pom.xml": "", "api/build.gradle": "", "api/package.json": "", "api/main.go": "", "api/build.sh": script + "\n",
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
		{"build/libs/*.jar", "gradle --no-daemon clean build -x test", []string{
			"gradle build publish jib flywayClean", "gradle build --continuous", "gradle -t build", "gradle build --scan", "gradle build -Ppat=hunter2", "gradle -x build",
		}},
		{"dist", "NODE_ENV=production npm run build:prod -- --mode production", []string{
			"npm run build:deploy", "npm run build:watch", "npm run build -- --watch", "npm run build -- -w src", "yarn build -w src", "pnpm -w deploy build",
			"DATABASE_URL=postgres://u:hunter2@db/x npm run build", "env GH_PAT=hunter2 npm run build", "npm run build -- --token hunter2",
		}},
		{"server", "GOOS=linux go build -buildvcs=false -trimpath -ldflags '-s -w' -o server .", []string{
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
	const build = "cd api && GOARCH=arm64 GOOS=linux go build -buildvcs=false -o server-arm64 ."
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
		"Dockerfile": "FROM alpine\nCOPY a\x01b/dist /\n", "a\x01b/package.json": "", "a\x01b/Makefile": "a:\n\tnpm run build\n", "k8s/a.yaml": deployment("api", "me/api"),
	})
	same(t, "hooks", r.prepare(""), nil)
	r.wantText("file's lines", []string{string(r.YAML)}, "CHECK: the context lacks")
}

func TestPrepareHookForFilesOfAnEarlierCompile(t *testing.T) {
	for ignore, want := range map[string]bool{"dist\n": true, "": false} {
		dir := copying("dist").with(tree{"api/package.json": "", "api/dist/a.js": "", "api/Makefile": "a:\n\tyarn build\n", ".gitignore": ignore}).write(t)
		if out, err := exec.Command("git", "init", "-q", dir).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		proposal, err := Propose(t.Context(), dir, t.TempDir())
		if err != nil {
			t.Fatal(err)
		}
		same(t, "a hook, where git ignores "+ignore, strings.Contains(string(proposal.YAML), "cd api && yarn build"), want)
	}
}

func TestPrepareHookIsOnlyInTheEnvironmentsThatNeedIt(t *testing.T) {
	r := propose(t, tree{
		"my api/Dockerfile": "FROM alpine\nCOPY dist /\n", "my api/package.json": "", "my api/Makefile": "a:\n\tnpm run build\n",
		"k8s/dev/a.yaml": deployment("api", "me/my-api"), "k8s/prod/a.yaml": deployment("api", "nginx"),
	})
	same(t, "dev", r.prepare("dev"), []string{"cd 'my api' && npm run build"})
	same(t, "prod", r.prepare("prod"), nil)
}

func TestPrepareHookWithNoManifests(t *testing.T) {
	r := propose(t, tree{"Dockerfile": "FROM nginx\nCOPY public /www\nEXPOSE 80\n", "package.json": "", "Makefile": "a:\n\tnpm run build\n"})
	r.wantText("file's lines", []string{string(r.YAML)}, `run: "npm run build"`)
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
	dir := copying("dist").with(tree{"api/package.json": "", "shared/rules": "\ufeffa:\r\n\tnpm run build\r\n"}).write(t)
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
	r.wantText("file's lines", []string{string(proposal.YAML)}, `run: "cd api && npm run build"`)
	r.wantText("doubts", proposal.Doubts, "could not read skaffold.yaml: no such file")
}
