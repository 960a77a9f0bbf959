package target

import "github.com/shipit-k8s/shipit/internal/node/fleet"

// NewProbeFleet is NewFleet for images of `doctor`'s own, which it can remove without touching the app's.
func (s *Session) NewProbeFleet() *fleet.Fleet {
	owner := s.Owner
	owner.App += "/doctor"
	return s.App.newFleet(s.Cluster, owner)
}
