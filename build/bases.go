package build

import (
	"context"
	"strings"

	gateway "github.com/moby/buildkit/frontend/gateway/client"
	"github.com/moby/buildkit/solver/pb"
)

// useBases reports the images that a build takes from registries. It reads them from the frontend's result, which has
// them by digest whichever frontend has made it. They only explain a change, so a builder that cannot say is no error.
func (l *buildLog) useBases(ctx context.Context, result *gateway.Result) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = result.EachRef(func(ref gateway.Reference) error {
		if ref == nil {
			return nil
		}
		state, err := ref.ToState()
		if err != nil {
			return err
		}
		definition, err := state.Marshal(ctx)
		if err != nil {
			return err
		}
		for _, data := range definition.Def {
			var op pb.Op
			if err := op.UnmarshalVT(data); err != nil {
				return err
			}
			if base, isImage := strings.CutPrefix(op.GetSource().GetIdentifier(), "docker-image://"); isImage {
				l.emit(Event{Base: base})
			}
		}
		return nil
	})
}
