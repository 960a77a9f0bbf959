package deploy

import (
	"context"
	"errors"
	"strconv"
	"testing"
)

func TestOnlyAPasswordThatWorkedIsRemembered(t *testing.T) {
	asked := 0
	memory := passwordMemory{ask: func(context.Context, string) (string, error) { asked++; return strconv.Itoa(asked), nil }}
	for i, round := range []struct {
		want    string
		failure error
	}{
		{"1", errors.New("the build failed")},
		{"2", nil},
		{"2", errors.New("the build failed")},
		{"2", errors.New("sudo did not accept the password")},
		{"3", nil},
	} {
		if got, err := memory.get(t.Context(), "node1"); got != round.want || err != nil {
			t.Errorf("deploy %d: got %q, %v; want %q", i+1, got, err, round.want)
		}
		memory.judge(round.failure == nil, round.failure)
	}
}
