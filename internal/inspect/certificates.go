package inspect

import (
	"context"
	"slices"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/chartstore"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Certificate is one that a chart has generated.
type Certificate struct {
	manifest.Key
	Field string `json:"field"`
	// Renewal is the time from which `up` renews it.
	Renewal time.Time `json:"renewal"`
	Expires time.Time `json:"expires"`
}

// certificates lists them in the order in which they are due.
func certificates(ctx context.Context, store chartstore.Store, live manifest.Set) (found []Certificate, err error) {
	memory, err := store.Memory(ctx)
	for _, expiry := range memory.Certificates(live) {
		found = append(found, Certificate{expiry.Object, expiry.Field, expiry.Renewal, expiry.Expires})
	}
	slices.SortStableFunc(found, func(a, b Certificate) int { return a.Renewal.Compare(b.Renewal) })
	return found, err
}
