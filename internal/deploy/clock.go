package deploy

import (
	"time"

	"github.com/shipit-k8s/shipit/internal/target"
)

// Phase is the wall time of one step of a deploy. Work that runs ahead counts for the step that has to wait for it.
type Phase struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
}

type clock struct {
	start, last time.Time
	phases      []Phase
}

func newClock(start time.Time) *clock { return &clock{start: start, last: start} }

// lap ends a phase.
func (c *clock) lap(name string) {
	now := time.Now()
	c.phases = append(c.phases, Phase{name, target.Seconds(now.Sub(c.last))})
	c.last = now
}
