package deploy

import "time"

// Phase is the wall time of one step of a deploy. Work that runs ahead counts for the step that has to wait for it.
type Phase struct {
	Name    string  `json:"name"`
	Seconds float64 `json:"seconds"`
}

type clock struct {
	start, last time.Time
	phases      []Phase
}

func newClock() *clock {
	now := time.Now()
	return &clock{start: now, last: now}
}

// lap ends a phase.
func (c *clock) lap(name string) {
	now := time.Now()
	c.phases = append(c.phases, Phase{name, seconds(now.Sub(c.last))})
	c.last = now
}

func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }
