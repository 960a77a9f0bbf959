package ship

import (
	"fmt"
	"os"
	"sync"

	"github.com/containerd/containerd/v2/core/content"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/node/fleet"
	"github.com/shipit-k8s/shipit/internal/ui/bytesize"
)

// deltasVariable overrides the choice between a delta and the whole layer.
const deltasVariable = "SHIPIT_DELTAS"

// deltas holds the patches of one deploy, and counts the bytes that they saved.
type deltas struct {
	patches *importer.Deltas // nil if they are switched off

	mu    sync.Mutex
	saved map[nodeImage]int64
}

func newDeltas(opts NodesOptions) *deltas {
	d := &deltas{saved: map[nodeImage]int64{}}
	mode := os.Getenv(deltasVariable)
	switch mode {
	case "", "auto", "always", "never":
	default:
		opts.Report.Warn(fmt.Sprintf("$%s is %q and is ignored: it may be auto, always or never", deltasVariable, mode))
	}
	if mode != "never" && opts.Store != nil {
		d.patches = importer.NewDeltas(importer.DeltaOptions{Cache: opts.Store, TempDir: opts.Store.Dir(), Always: mode == "always"})
	}
	return d
}

func (d *deltas) close() {
	if d.patches != nil {
		_ = d.patches.Close() // its files are temporary
	}
}

// savedBytes is how much more of an image a node would have been sent with no deltas.
func (d *deltas) savedBytes(r Request, node *fleet.Node) int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.saved[nodeImage{node.Name(), r.Name}]
}

// withDeltas lets the layers of a source go to a node as deltas.
func (n *Nodes) withDeltas(r Request, to *fleet.Node, from content.Provider) content.Provider {
	d := n.deltas
	if d.patches == nil {
		return from
	}
	return d.patches.Source(from, r.Name, func(delta importer.Delta) {
		if delta.Err != nil {
			n.opts.Report.Verbose(r.Name, fmt.Sprintf("%s gets a layer of %s whole: %v", to.Name(), bytesize.Format(delta.Layer.Size), delta.Err))
			return
		}
		d.mu.Lock()
		defer d.mu.Unlock()
		d.saved[nodeImage{to.Name(), r.Name}] += delta.Layer.Size - delta.Sent
	})
}
