package build

import (
	"crypto/rand"
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/buildkit/frontend/dockerfile/dockerfile2llb"

	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
)

// cachedTools converts a Dockerfile, and names the tool of each cache that the rules allow.
func cachedTools(t *testing.T, text string, caches Caches, with files) string {
	converted, err := dockerfile2llb.Dockerfile2LLB(t.Context(), []byte(text), dockerfile2llb.ConvertOpt{})
	must(t, err)
	def, err := converted.State.Marshal(t.Context())
	must(t, err)
	g, err := parseGraph(def.ToPB())
	must(t, err)
	var paths, names []string
	dir := buildtest.Folder(t, with)
	for name := range with {
		paths = append(paths, filepath.Join(dir, name))
	}
	for _, v := range g {
		for _, tool := range tools() {
			if tool.usedBy(v) && newCacheRules(caches, paths).allow(g, v, tool, []string{"/root"}) {
				names = append(names, tool.name)
			}
		}
	}
	return strings.Join(names, " ")
}

func TestWhichStepsGetACache(t *testing.T) {
	const last = "\nFROM scratch\n"
	const out = last + "COPY --from=b /app/out /"
	for _, c := range []struct {
		steps, up, dev string
		with           files
	}{
		{steps: "RUN go build" + out, up: "go", dev: "go"},
		{steps: "RUN go build", dev: "go"},
		{steps: "RUN go build\nFROM b", dev: "go"},
		{steps: "RUN go build\nCOPY --link a /a", dev: "go"},
		{steps: "RUN <<END\ngo build\nEND" + out, up: "go", dev: "go"},
		{steps: "RUN go \\\n  -C cmd\tbuild" + out, up: "go", dev: "go"},
		{steps: "RUN <<END\nset -e\ngo \\\n  build\nEND" + out, up: "go", dev: "go"},
		{steps: `RUN ["/usr/local/go/bin/go", "build"]` + out, up: "go", dev: "go"},
		{steps: "RUN cargo build && make" + out},
		{steps: "ENV GOLANG_VERSION=1\nRUN make" + out, up: "go", dev: "go"},
		{steps: "RUN go build && cp server /app/out" + out, up: "go", dev: "go"},
		{steps: "RUN go build" + last + "COPY --from=b /root/server /", up: "go", dev: "go"},
		{steps: "RUN go build" + last + "COPY --from=b / /"},
		{steps: "RUN go build" + last + "COPY --from=b . /"},
		{steps: "RUN go build" + last + "COPY --link --from=b /r* /"},
		{steps: "RUN go build" + last + "COPY --from=b /root/.cache/go-build/00 /"},
		{steps: "RUN go build\nFROM b AS c" + last + "ARG P=/root\nCOPY --from=c $P /"},
		{steps: "RUN go build" + last + "RUN --mount=from=b,target=/b true"},
		{steps: "RUN go build\nRUN tar cf out ~" + out},
		{steps: "ENV D=/root\nRUN go build\nRUN cp -r $D out" + out},
		{steps: "RUN --mount=type=cache,target=/root/.cache/go-build go build" + out},
		{steps: "RUN --mount=type=cache,target=/root/.cache go build" + out},
		{steps: "RUN --mount=type=cache,target=/root go build" + out},
		{steps: "RUN --mount=type=secret,id=a,target=/root/.npmrc npm ci" + out, up: "npm", dev: "npm"},
		{steps: "RUN --mount=type=cache,target=/go/pkg/mod go build" + out, up: "go", dev: "go"},
		{steps: "ENV GOCACHE=/app/out\nRUN go build" + out},
		{steps: "RUN go build && go test" + out},
		{steps: "RUN su app -c 'go build'" + out},
		{steps: "RUN apk add vips-dev\nRUN go build" + out},
		{steps: "RUN go build" + out, with: files{"include/a.h": ""}},
		{steps: "RUN CGO_ENABLED=0 go build" + out, with: files{"include/a.h": ""}, up: "go", dev: "go"},
		{steps: "RUN npm ci\nRUN npm run build" + out, up: "npm", dev: "npm"},
		{steps: "RUN npm --prefix web ci --prefer-offline" + last + "COPY --from=b /app /", up: "npm", dev: "npm"},
		{steps: "ENV npm_config_offline=true\nRUN npm ci" + out},
		{steps: "RUN npm ci && npm cache clean --force" + out},
		{steps: "RUN npm ci\nRUN npm prune --offline" + out},
		{steps: "RUN npm ci\nRUN --network=none npm prune" + out},
		{steps: "RUN npm ci" + out, with: files{".npmrc": "cache = out"}},
		{steps: "RUN pnpm install\nRUN pnpm build" + out, up: "pnpm pnpm", dev: "pnpm pnpm"},
		{steps: "RUN ./before\nRUN pnpm install\nRUN ./after" + out, up: "pnpm pnpm", dev: "pnpm pnpm"},
		{steps: "RUN pnpm install\nUSER app\nRUN ./after" + out},
		{steps: "RUN pnpm -g add a\nRUN pnpm install" + out},
		{steps: "ENV PNPM_HOME=/opt/pnpm\nRUN pnpm install" + last + "COPY --from=b /opt /"},
		{steps: "RUN pnpm install" + last + "COPY --from=b /app /"},
		{steps: "RUN yarn && yarn build" + out, up: "yarn", dev: "yarn"},
		{steps: "RUN yarn --frozen-lockfile\nRUN yarn build" + out, up: "yarn", dev: "yarn"},
		{steps: "RUN yarn" + last + "COPY --from=b /app/node_modules /"},
		{steps: "RUN yarn" + out, with: files{"package.json": `{"dependencies": {"a": "https://example.com/a.tgz"}}`}},
		{steps: "RUN yarn" + out, with: files{"package.json": `{"dependencies": {"a": "file:a.tgz"}}`}},
		{steps: "RUN python -m pip -q install flask" + out, up: "pip", dev: "pip"},
		{steps: "RUN pip install --no-cache-dir flask" + out},
	} {
		text := "FROM scratch AS b\nWORKDIR /app\n" + c.steps + "\n"
		up, dev := cachedTools(t, text, CachesInBuildStages, c.with), cachedTools(t, text, CachesInAllStages, c.with)
		if up != c.up || dev != c.dev {
			t.Errorf("got %q and %q, want %q and %q, with %v, for\n%s", up, dev, c.up, c.dev, c.with, text)
		}
	}
}

// compiler stands in for a tool. It prints whether its cache, whose folder is $1, has seen this nonce.
const compiler = `b=/bin/busybox
entry=$1/$($b cat /bin/nonce)
if [ -e $entry ]; then echo warm; else echo cold; fi
$b mkdir -p $1 && $b touch $entry
`

// compiled is an app whose first stage runs stand-ins for Go, npm and pip, which write their reports to /out.
func compiled(b *bench, first, user, last string) Spec {
	spec := shellApp(b.T, "", files{
		"compiler": compiler, "source": "one", "passwd": "root:x:0:0::/root:\napp:x:1000:1000::/work:\n", "group": "app:x:1000:\n",
	})
	named := strings.Replace(shell, "scratch", "scratch AS first", 1)
	buildtest.Write(b, spec.Context, files{"Dockerfile": first + named + `COPY passwd group /etc/
RUN /bin/busybox mkdir -m 777 /out /work
` + user + `
COPY compiler source /
RUN set -e; : go build, npm ci, pip install; run() { /bin/busybox sh /compiler $1; }; home=$(echo ~); \
  run $(eval echo \${GO''CACHE:-$home/.cache/go''-build}) >/out/go; \
  run $home/.n''pm/_cacache >/out/npm; \
  run $(eval echo \${PIP_CACHE''_DIR:-$home/.cache/p''ip})/http-v2 >/out/pip
` + last + "\n"})
	spec.Caches = CachesInBuildStages
	return spec
}

func wantKeptCache(b *bench, first, user string) {
	b.Helper()
	spec := compiled(b, first, user, "FROM scratch\nCOPY --from=0 /out /")
	b.wantFiles(b.build(spec), "", files{"go": "cold\n", "npm": "cold\n", "pip": "cold\n"})
	buildtest.Write(b, spec.Context, files{"source": rand.Text()})
	downloads := "warm\n"
	if docker := b.builder.docker; docker != nil && docker.NoBridge { // an offline step gets no downloads
		downloads = "cold\n"
	}
	b.wantFiles(b.build(spec), "", files{"go": "warm\n", "npm": downloads, "pip": downloads})
}

func testCaches(b *bench) {
	wantKeptCache(b, "", "")
	wantKeptCache(b, "", "USER app")
}

func TestCachesChangeNoFileOfTheImage(t *testing.T) {
	b := labBench(t)
	for _, c := range []struct{ user, last string }{
		{"", ""},
		{"", "FROM scratch\nCOPY --from=0 / /"},
		{"", "FROM scratch\nCOPY --from=0 /root /kept"},
		{"", shell + "RUN --mount=from=first,source=/root,target=/from /bin/busybox cp -r /from /kept"},
		{"USER 1000", "FROM scratch\nCOPY --from=0 /work /kept"},
	} {
		spec := compiled(b, "", c.user, c.last)
		got := buildtest.Contents(t, b.store, b.build(spec), "")
		spec.Caches = NoCaches
		if want := buildtest.Contents(t, b.store, b.build(spec), ""); len(want) < 3 || !maps.Equal(got, want) {
			t.Errorf("with %q, the image has\n%q\nand without caches\n%q", c, got, want)
		}
	}
}

func TestAStepWithACacheFailsAtItsLine(t *testing.T) {
	b := labBench(t)
	spec := shellApp(t, "RUN : go build\nRUN : go build; echo broken; exit 3\nFROM scratch\nCOPY --from=0 /bin /\n", nil)
	spec.Caches = CachesInBuildStages
	added := 0
	_, err := b.builder.Build(t.Context(), spec, b.store, func(e Event) {
		if e.Cache != nil && strings.Contains(e.Cache.Step, "RUN : go build") && !e.Cache.InImage {
			added++
		}
	})
	wantError(t, err, "Dockerfile:6: ", "RUN : go build; echo broken", "| broken")
	if added != 2 {
		t.Errorf("%d caches were reported, want 2", added)
	}
}
