package nodeimage

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

func TestAdmitWaitsForScratchBeforeRefusing(t *testing.T) {
	const mb = 1 << 20
	for name, c := range map[string]struct {
		blob, written int64 // written is how much of the scratch file is on the disk
		waits, cancel bool
		want          error
	}{
		"fits beside it":            {blob: 20 * mb},
		"fits after it":             {blob: 80 * mb, waits: true},
		"fits after it is deleted":  {blob: 80 * mb, written: 60 * mb, waits: true},
		"it is claimed and on disk": {blob: 20 * mb, written: 60 * mb, waits: true},
		"never fits":                {blob: 95 * mb, waits: true, want: ErrDiskFull},
		"cancelled":                 {blob: 80 * mb, waits: true, cancel: true, want: context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var used atomic.Int64
				g := Guard{Measure: func(context.Context) (Space, error) {
					return Space{Free: 100*mb - used.Load(), Total: 100 * mb}, nil
				}}
				freed, err := g.AdmitScratch(t.Context(), "base", 60*mb)
				if err != nil {
					t.Fatal(err)
				}
				used.Store(c.written)
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				if c.written > 0 {
					time.Sleep(roomyAge) // so that the disk is measured with the file on it
				}
				result := make(chan error, 1)
				go func() {
					_, err := g.Admit(ctx, nil, []ocispec.Descriptor{{Digest: "blob", Size: c.blob}}, nil)
					result <- err
				}()
				synctest.Wait()
				if waits := len(result) == 0; waits != c.waits {
					t.Errorf("waiting is %t", waits)
				}
				if c.cancel {
					cancel()
				} else {
					used.Store(0)
					freed()
				}
				if err := <-result; !errors.Is(err, c.want) {
					t.Errorf("got %v, want %v", err, c.want)
				}
			})
		})
	}
}

func TestAdmitCollectsBeforeRefusing(t *testing.T) {
	for garbage, want := range map[int64]error{80 << 20: nil, 10 << 20: ErrDiskFull} {
		free, collections := int64(20<<20), 0
		g := Guard{
			Measure: func(context.Context) (Space, error) { return Space{Free: free}, nil },
			Collect: func(context.Context) error {
				free, collections = free+garbage, collections+1
				return nil
			},
		}
		if _, err := g.Admit(t.Context(), nil, []ocispec.Descriptor{{Digest: "blob", Size: 60 << 20}}, nil); !errors.Is(err, want) || collections != 1 {
			t.Errorf("with %d bytes of garbage: got %v after %d collections, want %v", garbage, err, collections, want)
		}
	}
}

func TestAdmitDoesNotWaitForBlobs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := Guard{Measure: func(context.Context) (Space, error) { return Space{Free: 100 << 20}, nil }}
		if _, err := g.Admit(t.Context(), nil, []ocispec.Descriptor{{Digest: "blob", Size: 60 << 20}}, nil); err != nil {
			t.Fatal(err)
		}
		if _, err := g.AdmitScratch(t.Context(), "base", 60<<20); !errors.Is(err, ErrDiskFull) {
			t.Errorf("got %v", err)
		}
	})
}
