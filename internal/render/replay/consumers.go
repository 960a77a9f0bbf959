package replay

import (
	"fmt"
	"slices"
	"strings"
)

// This file follows the values that show nowhere, such as a CA's key, into the calls that take them.

// findConsumers ties each value that shows nowhere to the calls that take it and whose own values count.
func (r *replayer) findConsumers() {
	hidden := r.callsThat(func(c *call) bool { return len(c.spans) == 0 && c.isGenerated() })
	takers := r.callsThat(func(c *call) bool {
		return c.isGenerated() && (c.kind != plain || c.name == "shuffle") && c.kind != clock
	})
	args := map[*call]string{}
	for _, taker := range takers {
		args[taker] = fmt.Sprint(taker.args...)
	}
	var transformed []*call
	for _, c := range hidden {
		value, encoded := strings.TrimSpace(string(c.first.Text)), encode(string(c.first.Text))
		for _, taker := range takers {
			if len(value) >= shortestUnique && (strings.Contains(args[taker], value) || strings.Contains(args[taker], encoded)) {
				c.consumers = append(c.consumers, taker)
			}
		}
		if len(c.consumers) == 0 {
			transformed = append(transformed, c)
		}
	}
	if len(takers) > 0 {
		r.findTakers(transformed, takers)
	}
	for _, c := range slices.Backward(hidden) {
		c.consumers = slices.DeleteFunc(c.consumers, func(taker *call) bool { return len(taker.spans)+len(taker.consumers) == 0 })
	}
}

// findTakers varies the group's values and sees whose arguments change, halving the group as findTransformed does.
func (r *replayer) findTakers(group, takers []*call) {
	if len(group) == 0 {
		return
	}
	values := map[callID]Value{}
	for _, c := range group {
		values[c.id] = c.another(c.first)
	}
	varied, _ := r.vary(values, nil) // the calls up to a failure still count
	changed := slices.DeleteFunc(slices.Clone(takers), func(taker *call) bool {
		in := varied.invocations[taker.id]
		return in == nil || hash(in.args) == hash(taker.args)
	})
	if len(group) == 1 {
		group[0].consumers = changed
	} else if len(changed) > 0 {
		r.findTakers(group[:len(group)/2], changed)
		r.findTakers(group[len(group)/2:], changed)
	}
}
