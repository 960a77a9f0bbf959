package build

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// nodePackage records the settings that its scripts get, as node-gyp does in the modules that it compiles.
const nodePackage = `{"name": "app", "version": "1.0.0", "license": "MIT", "dependencies": {"is-number": "7.0.0"},
"scripts": {"postinstall": "env | grep -E '^npm_config_(cache|prefer|store)' | sort >node_modules/config",
"more": "pnpm add is-odd@3.0.1"}}`

// wheelServer runs a command beside a server of one wheel, which may be cached as those on PyPI may.
const wheelServer = `import http.server, subprocess, sys, threading, zipfile
with zipfile.ZipFile("a-1-py3-none-any.whl", "w") as wheel:
    for name, text in {"a.py": "pass", "a-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: a\nVersion: 1\n",
            "a-1.dist-info/WHEEL": "Wheel-Version: 1.0\n", "a-1.dist-info/RECORD": ""}.items():
        wheel.writestr(name, text)
class Handler(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Cache-Control", "max-age=3600")
        super().end_headers()
threading.Thread(target=http.server.HTTPServer(("127.0.0.1", 31415), Handler).serve_forever, daemon=True).start()
sys.exit(subprocess.call(sys.argv[1:]))
`

func TestSoakRealToolsUseTheirCachesOnStandIns(t *testing.T) {
	labtest.Soak(t)
	address := "unix://" + os.Getenv("LAB_STATE") + "/builder.sock"
	const node = "FROM node:22\nRUN npm install -g pnpm@10\nUSER node\nWORKDIR /home/node/app\nCOPY --chown=node . .\n"
	for tool, c := range map[string]struct {
		// taken is what the image gets of the steps' result, and cold what they print without a cache.
		steps, taken, cold string
	}{
		"go": {
			"# syntax=docker/dockerfile:1\nFROM golang:1\nENV GOLANG_VERSION=1.26\nRUN useradd -m app\nUSER app\nWORKDIR /home/app/src\nCOPY . .\n" +
				"RUN CGO_ENABLED=0 go \\\n  build -a -installsuffix cgo -v -o out/server main.go",
			"/home/app/src/out", `\binternal/abi\b`,
		},
		// The first step leaves a ~/.npm that only its user may write to.
		"npm": {
			node + "RUN npm root\nRUN <<END\nnpm --loglevel http install\ntouch ~/.n\"\"pm/_logs/mine\nEND",
			"/home/node/app/node_modules", `GET 200 \S+/is-number-7.0.0.tgz`,
		},
		"pnpm": {node + "RUN pnpm install\nRUN npm run more", "/home/node/app/pnpm-lock.yaml", `downloaded [1-9]`},
		"yarn": {
			node + "RUN yarn --verbose --registry https://registry.npmjs.org",
			"/home/node/app/yarn.lock", `request to \S+/is-number-7.0.0.tgz`,
		},
		"pip": {
			"FROM python:3\nRUN useradd -m app\nUSER app\nWORKDIR /home/app\nCOPY . .\nRUN python serve.py pip install --no-index " +
				"--no-compile --target out --trusted-host 127.0.0.1 --find-links http://127.0.0.1:31415/ a",
			"/home/app/out/a.py", `Downloading \S*a-1-py3`,
		},
	} {
		t.Run(tool, func(t *testing.T) {
			b := newBench(t, Options{Address: address})
			spec := app(t, fmt.Sprintf("%s\nRUN find %s -type f | sort | xargs sha256sum | sha256sum >/tmp/sum\n"+
				"FROM scratch\nCOPY --from=0 %[2]s /tmp/sum /\n", c.steps, c.taken), files{
				"main.go": "package main\n\nfunc main() {}\n", "package.json": nodePackage, "serve.py": wheelServer,
			})
			spec.Caches = CachesInBuildStages
			var got files
			var printed strings.Builder
			for range 2 {
				buildtest.Write(t, spec.Context, files{"edit": rand.Text()})
				printed.Reset()
				image, err := b.builder.Build(t.Context(), spec, b.store, func(e Event) { fmt.Fprintln(&printed, e.Log) })
				must(t, err)
				got = buildtest.Contents(t, b.store, image, "")
			}
			cold, plain := regexp.MustCompile(c.cold), t.TempDir()
			if cold.MatchString(printed.String()) {
				t.Errorf("the second build did not use the cache:\n%s", &printed)
			}
			out, err := exec.Command("buildctl", "--addr", address, "build", "--frontend", "dockerfile.v0", "--progress", "plain",
				"--local", "context="+spec.Context, "--local", "dockerfile="+spec.Context,
				"--output", "type=local,dest="+plain).CombinedOutput()
			if err != nil || !cold.Match(out) {
				t.Fatalf("buildctl failed (%v), or did not print %s:\n%s", err, cold, out)
			}
			if want, err := os.ReadFile(filepath.Join(plain, "sum")); err != nil || got["sum"] != string(want) {
				t.Errorf("the image's files are not those that buildctl gives (%v):\n%q", err, got)
			}
		})
	}
}
