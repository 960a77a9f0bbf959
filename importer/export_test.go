package importer

import "time"

// WithLeaseTime shortens how long an unfinished import stays on the node, so that a test can see it expire.
func (o Options) WithLeaseTime(d time.Duration) Options {
	o.leaseTime = d
	return o
}
