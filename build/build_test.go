package build

import (
	"crypto/rand"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/testkit/buildtest"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// everyBuilder is what each kind of builder must do.
func everyBuilder(t *testing.T, builder *Builder) {
	for name, test := range map[string]func(*bench){
		"an edit changes one layer":        testEdit,
		"an edit that keeps size and time": testEditKeepingSizeAndTime,
		"target and secrets":               testSettings,
		"named contexts":                   testContexts,
		"several platforms":                testPlatforms,
		"a syntax line":                    testSyntax,
		"compiler caches":                  testCaches,
		"a failed step":                    testFailedStep,
	} {
		t.Run(name, func(t *testing.T) {
			cache := t.TempDir()
			test(&bench{t, builder, newStore(t, cache), cache})
		})
	}
}

func TestBuildKit(t *testing.T) {
	b := labBench(t)
	everyBuilder(t, b.builder)
}

func TestSoakDocker(t *testing.T) {
	labtest.Soak(t)
	engine := func(t *testing.T, kind string) {
		if out, err := exec.Command(labtest.Script(), "docker", kind).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	defer engine(t, "off")
	for _, kind := range []string{"debian", "classic", "containerd"} {
		t.Run(kind, func(t *testing.T) {
			engine(t, kind)
			b := newBench(t, Options{Address: "docker"})
			if classic := b.builder.docker.Classic; classic == (kind == "containerd") {
				t.Fatalf("%s: classic is %v", b.builder, classic)
			}
			everyBuilder(t, b.builder)
			left, err := exec.Command("curl", "-fsS", "--unix-socket", "/run/docker.sock", "http://localhost/images/json").Output()
			if err != nil || strings.Contains(string(left), "shipit-build") {
				t.Errorf("images in the engine: %s (%v)", left, err)
			}
		})
	}
}

func testEdit(b *bench) {
	spec := shellApp(b.T, "RUN echo hello >/ran; echo printed\nCOPY src/ /src/\n", files{"src/page": "one"})
	var events []Event
	record := func(e Event) { events = append(events, e) }
	first, err := b.builder.Build(b.Context(), spec, b.store, record)
	must(b, err)
	b.wantFiles(first, "", files{"ran": "hello\n", "src/page": "one"})
	if !slices.ContainsFunc(events, func(e Event) bool { return e.Log == "printed" && strings.Contains(e.Step, "RUN echo") }) {
		b.Errorf("the step's output is not among %+v", events)
	}
	if again := b.build(spec); again.Digest != first.Digest {
		b.Error("building again gave another image")
	}

	buildtest.Write(b, spec.Context, files{"src/page": "two lines"})
	events = nil
	second, err := b.builder.Build(b.Context(), spec, b.store, record)
	must(b, err)
	b.wantFiles(second, "", files{"src/page": "two lines"})
	old, layers := buildtest.Manifest(b, b.store, first, "").Layers, buildtest.Manifest(b, b.store, second, "").Layers
	last := len(layers) - 1
	if !slices.EqualFunc(old[:last], layers[:last], func(x, y ocispec.Descriptor) bool { return x.Digest == y.Digest }) {
		b.Errorf("unchanged layers got new digests:\n%v\n%v", old, layers)
	}
	events = slices.DeleteFunc(events, func(e Event) bool { return e.Blob == nil })
	if len(events) != 1 || events[0].Blob.Digest != layers[last].Digest || events[0].Blob.MediaType != layers[last].MediaType {
		b.Errorf("layers that landed: %+v, want only %v", events, layers[last])
	}

	must(b, os.RemoveAll(b.cache))
	if healed := b.build(spec); healed.Digest != second.Digest || !b.store.Holds(b.Context(), second) {
		b.Error("a deleted store did not get the same image back")
	}
}

func testEditKeepingSizeAndTime(b *bench) {
	spec := app(b.T, "FROM scratch\nCOPY page /\n", files{"page": "aaa"})
	for _, text := range []string{"aaa", "bbb", "ccc", "ddd"} {
		editKeepingSizeAndTime(b.T, filepath.Join(spec.Context, "page"), text)
		if text < "ccc" {
			time.Sleep(50 * time.Millisecond) // with a settled stamp, and then without
		}
		b.wantFiles(b.build(spec), "", files{"page": text})
	}
}

func testSettings(b *bench) {
	keys := buildtest.Folder(b, files{"token": "from a file"})
	must(b, exec.Command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys+"/key").Run())
	spec := shellApp(b.T, `ARG WORD
RUN --mount=type=secret,id=file --mount=type=secret,id=env --mount=type=ssh \
  echo "$WORD, $(cat /run/secrets/file), $(cat /run/secrets/env)" >/out && test -S "$SSH_AUTH_SOCK"
FROM scratch AS wanted
COPY --from=0 /out /
COPY . /all/
COPY <<END /here
a document
END
FROM scratch
COPY absent /
`, files{".dockerignore": "kept", "kept": "yes", "dropped": "no", "ci/App.dockerignore": "dropped"})
	spec.Dockerfile = filepath.Join(spec.Context, "ci/App")
	must(b, os.Symlink("../Dockerfile", spec.Dockerfile))
	spec.Target, spec.Args, spec.SSH = "wanted", map[string]string{"WORD": "a b"}, []string{"default=" + keys + "/key"}
	spec.Secrets = map[string]Secret{"file": {File: keys + "/token"}, "env": {Env: "SHIPIT_LAB"}}
	b.wantFiles(b.build(spec), "", files{
		"out": "a b, from a file, " + labtest.Script() + "\n", "here": "a document\n", "all/kept": "yes", "all/dropped": "",
	})
}

func testContexts(b *bench) {
	base := shellApp(b.T, "ENV FROM_BASE=yes\nCOPY version /\n", files{"version": "1"})
	spec := app(b.T, "FROM shop/base\nCOPY --from=assets . /assets/\nRUN echo $FROM_BASE >/env\n", nil)
	spec.Contexts = map[string]string{"assets": buildtest.Folder(b, files{"logo": "png", "draft": "x", ".dockerignore": "draft"})}
	for _, version := range []string{"1", "2"} {
		buildtest.Write(b, base.Context, files{"version": version})
		spec.Images = map[string]ocispec.Descriptor{"docker.io/shop/base:latest": b.build(base)}
		spec.Refresh = version == "2"
		b.wantFiles(b.build(spec), "", files{"version": version, "env": "yes\n", "assets/logo": "png", "assets/draft": ""})
	}
}

// With a syntax line, the frontend is an image that the builder runs. Here that holds this test's program.
func testSyntax(b *bench) {
	frontend := app(b.T, `FROM scratch
COPY program /
LABEL moby.buildkit.frontend.caps=moby.buildkit.frontend.inputs,moby.buildkit.frontend.contexts
LABEL moby.buildkit.frontend.network.none=true
ENTRYPOINT ["/program", "frontend"]`, nil)
	self, err := os.Executable()
	must(b, err)
	must(b, exec.Command("cp", self, frontend.Context+"/program").Run())
	server := httptest.NewServer(labRegistry()) // builders speak plain HTTP to the loopback address
	defer server.Close()
	ref := server.Listener.Addr().String() + "/build-test/frontend:" + rand.Text()
	must(b, NewRegistry(true).Push(b.Context(), ref, b.build(frontend), b.store))

	spec := app(b.T, "# syntax="+ref+"\nFROM base\nCOPY . /\n", files{"page": "text", "draft": "x", ".dockerignore": "draft"})
	spec.Images = map[string]ocispec.Descriptor{"base": b.build(app(b.T, "FROM scratch\nCOPY below /\n", files{"below": "base"}))}
	spec.Refresh = true
	b.wantFiles(b.build(spec), "", files{"page": "text", "draft": "", "below": "base"})
	buildtest.Write(b, spec.Context, files{"Dockerfile": "# syntax=" + ref + "\nFROM scratch\nCOPY absent /\n"})
	_, err = b.try(spec)
	wantError(b, err, "COPY absent", "not found")
	wantKeptCache(b, "# syntax="+ref+"\n", "")
}

// foreign is a platform whose programs no test machine runs.
const foreign = "linux/loong64"

func testPlatforms(b *bench) {
	own := platforms.Format(platforms.Normalize(platforms.DefaultSpec()))
	base := shellApp(b.T, "", nil)
	buildtest.Write(b, base.Context, files{"Dockerfile": strings.Replace(shell, "FROM scratch", "FROM --platform=$BUILDPLATFORM scratch AS compile", 1) +
		"ARG TARGETPLATFORM\nRUN echo -n $TARGETPLATFORM >/for\nFROM scratch\nCOPY --from=compile /for /\n"})
	base.Platforms = []ocispec.Platform{platforms.MustParse("linux/arm/v7"), platforms.MustParse(own), platforms.MustParse(foreign)}
	spec := app(b.T, "FROM base\nCOPY page /\n", files{"page": "text"})
	spec.Platforms, spec.Images = base.Platforms, map[string]ocispec.Descriptor{"base": b.build(base)}
	image := b.build(spec)
	if image.MediaType != ocispec.MediaTypeImageIndex {
		b.Fatalf("got a %s", image.MediaType)
	}
	for _, platform := range []string{own, "linux/arm/v7", foreign} {
		b.wantFiles(image, platform, files{"for": platform, "page": "text"})
	}

	// A program for another CPU: busybox with its ELF header's machine changed.
	stranger := shellApp(b.T, "RUN true\n", nil)
	program, err := os.OpenFile(filepath.Join(stranger.Context, "busybox"), os.O_WRONLY, 0)
	must(b, err)
	_, err = program.WriteAt([]byte{2, 1}, 18)
	must(b, err)
	must(b, program.Close())
	stranger.Platforms = []ocispec.Platform{platforms.MustParse(foreign)}
	_, err = b.try(stranger)
	wantError(b, err, "Dockerfile:5", "cannot run programs for "+foreign, "$BUILDPLATFORM", "QEMU", "builder: cluster")
}

func testFailedStep(b *bench) {
	_, err := b.try(shellApp(b.T, "RUN seq 100 >&2; echo -n $((6*7)) went wrong >&2; exit 3\n", nil))
	wantError(b, err, "building app: ", "Dockerfile:5: ", "RUN seq 100", "exit code: 3", "\n  | 99\n", "42 went wrong")
	if strings.Contains(err.Error(), "failed to") || strings.Contains(err.Error(), "| 50\n") {
		b.Errorf("too much: %v", err)
	}
}

func TestMistakes(t *testing.T) {
	b := labBench(t)
	for _, c := range []struct {
		dockerfile string
		change     func(*Spec)
		want       []string
	}{
		{dockerfile: "FROM scratch\n\nCPY a b\n", want: []string{"Dockerfile:3", "unknown instruction: CPY"}},
		{dockerfile: "FROM scratch\nCOPY absent /\n", want: []string{"Dockerfile:2", `"/absent": not found`, ".dockerignore"}},
		{dockerfile: "FROM workstation:1/base\n", want: []string{"Dockerfile:1", "the builder cannot reach the registry"}},
		{dockerfile: "FROM workstation:5000/build-test/absent\n", want: []string{"Dockerfile:1", `contexts: {"workstation:5000/build-test/absent": "image:workstation:5000/build-test/absent"}`}},
		{dockerfile: "", want: []string{"empty"}},
		{"FROM scratch\n", func(s *Spec) { s.Target = "nowhere" }, []string{`"nowhere"`}},
		{"FROM scratch\n", func(s *Spec) { s.Dockerfile = s.Context + "/Other" }, []string{"reading the Dockerfile", "/Other"}},
		{"FROM scratch\n", func(s *Spec) { s.Context += "/absent" }, []string{"absent is not a folder"}},
		{"FROM scratch\n", func(s *Spec) { s.Secrets = map[string]Secret{"k": {Env: "NOT_SET_AT_ALL"}} }, []string{"$NOT_SET_AT_ALL"}},
		{"FROM scratch\n", func(s *Spec) { s.Secrets = map[string]Secret{"k": {File: s.Context + "/key"}} }, []string{"build secret", "/key"}},
		{"FROM scratch\n", func(s *Spec) { s.Images = map[string]ocispec.Descriptor{"base": {}} }, []string{`"base" is not in the local store`}},
	} {
		spec := app(t, c.dockerfile, nil)
		if c.change != nil {
			c.change(&spec)
		}
		_, err := b.try(spec)
		wantError(t, err, c.want...)
	}
}

func TestACorruptStoreHeals(t *testing.T) {
	b := labBench(t)
	spec := shellApp(t, "", nil)
	image := b.build(spec)
	layer := buildtest.Manifest(t, b.store, image, "").Layers[0]
	path := func(d ocispec.Descriptor) string {
		return filepath.Join(b.cache, "v1/blobs/sha256", d.Digest.Encoded())
	}
	whole := func() {
		t.Helper()
		b.build(spec)
		if dropped, err := b.store.Heal(t.Context(), image); dropped || err != nil || !b.store.Holds(t.Context(), image) {
			t.Fatalf("still not whole: dropped %v, %v", dropped, err)
		}
	}
	must(t, os.Truncate(path(layer), 10))
	must(t, os.WriteFile(path(image), make([]byte, image.Size), 0o600))
	whole()

	must(t, os.WriteFile(path(layer), make([]byte, layer.Size), 0o600))
	if dropped, err := b.store.Heal(t.Context(), image); !dropped || err != nil || b.store.Holds(t.Context(), image) {
		t.Fatalf("a corrupt layer was not dropped (%v)", err)
	}
	whole()
}

func TestAFullDisk(t *testing.T) {
	labtest.Require(t)
	t.Parallel()
	cache := t.TempDir()
	out := inPrivateMounts(t, `mount -t tmpfs -o size=256k none "$1"; "$0" build auto "$1" "$2" || find "$1" -size +8k`, cache, shellApp(t, "", nil).Context)
	if !strings.Contains(out, "local store "+cache+"/v1 is full") || strings.Contains(out, "\n"+cache) {
		t.Errorf("want a clear error and no partial blob, got:\n%s", out)
	}
}

// inPrivateMounts runs a script whose mounts nobody else sees. Its $0 is this test's program.
func inPrivateMounts(t *testing.T, script string, args ...string) string {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	cmd := exec.Command("unshare", append([]string{"--mount", "sh", "-ec", script, self}, args...)...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return string(out)
}

func TestImagesThatShareALayerBuildAtOnce(t *testing.T) {
	b := labBench(t)
	spec := shellApp(t, "ARG N\nLABEL n=$N\n", nil)
	results := make(chan error)
	const images = 2 * parallelBuilds
	for range images {
		go func() {
			own := spec
			own.Name = rand.Text()
			own.Args = map[string]string{"N": own.Name}
			_, err := b.try(own)
			results <- err
		}()
	}
	for range images {
		if err := <-results; err != nil {
			t.Error(err)
		}
	}
}
