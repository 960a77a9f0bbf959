package fleet_test

import (
	"crypto/rand"
	"slices"
	"testing"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/testkit/nodetest"
)

// deltaSuite is the part of the suite for the transports that reach containerd's socket.
func deltaSuite(t *testing.T, tg target) {
	tg.opts.Owner = unique()
	n, store, app := tg.reach(t), nodetest.NewStore(t), "delta/"+unique()
	deltas := importer.NewDeltas(importer.DeltaOptions{Cache: store, TempDir: t.TempDir(), Always: true})
	defer func() { must(t, deltas.Close()) }()
	source := deltas.Source(store, app, func(delta importer.Delta) {
		if delta.Err != nil {
			t.Error(delta.Err)
		}
	})
	data := make([]byte, 300<<10)
	_, _ = rand.Read(data)
	first := store.Image(t, store.Files(t, map[string][]byte{"app": data}, nil))
	ship(t, n, app+":1", first.Descriptor, source)

	layer := store.Files(t, map[string][]byte{"app": slices.Insert(data, 1000, 'x')}, nil)
	second := store.Image(t, layer)
	ahead, err := n.Preload(t.Context(), layer.Descriptor, source)
	must(t, err)
	if sent := ahead + ship(t, n, app+":2", second.Descriptor, source); sent > 2000 {
		t.Errorf("one more byte in a layer took %d", sent)
	}
	wantImage(t, n, app+":2", second.Config.Digest)
	_, err = n.Retain(t.Context(), nil)
	must(t, err)
}
