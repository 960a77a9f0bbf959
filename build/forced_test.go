package build

import (
	"cmp"
	"strings"
	"testing"

	"github.com/moby/buildkit/solver/pb"
)

func TestOnlyTheFlagThatForcesARebuildIsLeftOut(t *testing.T) {
	for _, test := range []struct{ version, args, want string }{
		{"1.26.1", "/bin/sh|-c|CGO_ENABLED=0 go build -a -o a .", "/bin/sh|-c|CGO_ENABLED=0 go build    -o a ."},
		{"1.10", `bash|-c|: é; go build -ldflags "-s -a" -a && go build -a`, `bash|-c|: é; go build -ldflags "-s -a"    && go build   `},
		{"1.26", "go|build|-a|.", "go|build|."},
		{"1.9.7", "/bin/sh|-c|go build -a", ""},
		{"", "/bin/sh|-c|go build -a", ""},
		{"1.26", "/bin/sh|-c|go build -ldflags -a; ls -a; echo 'go build -a'; go install -a", ""},
		{"1.26", "python|-c|go build -a", ""},
		{"1.26", "/bin/sh|-c|go build -a '", ""},
	} {
		meta := &pb.Meta{Args: strings.Split(test.args, "|"), Env: []string{"GOLANG_VERSION=" + test.version}}
		step := &vertex{op: &pb.Op{Op: &pb.Op_Exec{Exec: &pb.ExecOp{Meta: meta}}}}
		if got, want := strings.Join(withoutForcedRebuild(step), "|"), cmp.Or(test.want, test.args); got != want {
			t.Errorf("with Go %q, got %q, want %q", test.version, got, want)
		}
	}
}
