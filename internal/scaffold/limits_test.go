package scaffold

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// doubling repeats a line 40 times. In it, %[1]d is the line's number and %[2]d that of the line before.
func doubling(first, line, last string) string {
	text := first + "\n"
	for n := 1; n <= 40; n++ {
		text += fmt.Sprintf(line, n, n-1) + "\n"
	}
	return text + last + "\n"
}

func TestDoublingVariablesHitALimit(t *testing.T) {
	const build = "docker build -t $a40 api"
	for _, test := range []struct{ file, text string }{
		{"Tiltfile", doubling("a0 = 'xx'", "a%[1]d = a%[2]d + a%[2]d", "docker_build(a40, 'api')")},
		{"Tiltfile", doubling("a0 = []", "a%[1]d = [a%[2]d, a%[2]d]", "k8s_yaml(a40)")},
		{"Tiltfile", "def f():\n" + nestedLoops(40)},
		{"build.sh", doubling("a0=xx", "a%[1]d=$a%[2]d$a%[2]d", build)},
		{"build.sh", doubling("a0=xx", "a%[1]d=${a%[2]d//x/xx}", build)},
		{"build.sh", doubling("a0=(x)", `a%[1]d=("${a%[2]d[@]}" "${a%[2]d[@]}")`, build)},
		{"Makefile", doubling("a0 = xx", "a%[1]d := $(a%[2]d)$(a%[2]d)", "all:\n\tdocker build -t $(a40) api")},
		{"compose.yaml", doubling("x-0: &a0 [x]", "x-%[1]d: &a%[1]d [*a%[2]d, *a%[2]d]", "services: {api: {build: api, command: *a40}}")},
	} {
		t.Run(test.file, func(t *testing.T) {
			t.Parallel()
			r := propose(t, copying(".").with(tree{test.file: test.text}))
			same(t, "images", r.images(""), map[string]string{"me/api": ". api/Dockerfile"})
			r.wantText("doubts", r.Doubts, "could not read "+test.file+": ")
		})
	}
}

func nestedLoops(depth int) (text string) {
	for n := 1; n <= depth; n++ {
		text += strings.Repeat(" ", n) + "for x in ['a', 'b']:\n"
	}
	return text + strings.Repeat(" ", depth+1) + "pass\n"
}

// These files say nothing that init needs, so the only thing to check is that the rest of the project is read.
func TestOtherRunawayTextsAreSkipped(t *testing.T) {
	r := propose(t, copying(".").with(tree{
		"a.sh":                    "docker build -t {1..9999999999} -t " + strings.Repeat("{a,b}", 40) + " other\n",
		"b.sh":                    doubling("a0=xx", "a%[1]d=${a%[2]d//x/$a%[2]d}", "docker ps"),
		".github/workflows/a.yml": doubling("env:\n  a0: xx", "  a%[1]d: ${{ env.a%[2]d }}${{ env.a%[2]d }}", ""),
		"compose.yaml":            "include: [db/all.yaml]\n", "db/all.yaml": "services: {db: {image: postgres}}\n",
		"db/.env":          doubling("a0=xx", "a%[1]d=${a%[2]d}${a%[2]d}", ""),
		"other/Dockerfile": doubling("FROM a\nENV a0=xx", "ENV a%[1]d=$a%[2]d$a%[2]d", ""),
	}))
	same(t, "images", r.images(""), map[string]string{"me/api": ". api/Dockerfile"})
}

func TestPipesAndHugeFilesAreNamed(t *testing.T) {
	makers := map[string]func(path string) error{
		"named pipe": func(path string) error { return syscall.Mkfifo(path, 0o644) },
		"larger than the limit": func(path string) error {
			if err := os.WriteFile(path, nil, 0o644); err != nil {
				return err
			}
			return os.Truncate(path, 4<<30) // the file is sparse
		},
	}
	for reason, create := range makers {
		for _, name := range []string{
			"Tiltfile", "Makefile", "build.sh", "README.md", "compose.yml", "skaffold.yaml", "Dockerfile", ".env",
			"k8s/b.yaml", "k8s/kustomization.yaml", "extended", "included",
		} {
			t.Run(name+" "+reason, func(t *testing.T) {
				t.Parallel()
				dir := copying(".").with(tree{
					"compose.a.yaml": "services: {a: {extends: {file: extended, service: b}}}\n", "compose.b.yaml": "include: [included]\n",
				}).write(t)
				if err := create(filepath.Join(dir, name)); err != nil {
					t.Fatal(err)
				}
				proposal, err := Propose(t.Context(), dir, t.TempDir())
				said := string(proposal.YAML) + fmt.Sprint(err)
				if !strings.Contains(said, filepath.Base(name)+": ") || !strings.Contains(said, reason) {
					t.Errorf("init does not say what is wrong with %s:\n%s", name, said)
				}
			})
		}
	}
}
