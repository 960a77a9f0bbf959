package main

import (
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"strings"
)

var preamble = fmt.Sprintf("Machine: %d cores, %s. Times are means ± their standard errors.\n", runtime.NumCPU(), runtime.GOARCH)

// report is Markdown: for each link, the times against the targets, the costs, and shipit's phases.
func report(tools []string, all results) string {
	text := preamble
	links := map[link]bool{}
	for key := range all {
		links[key.link] = true
	}
	for _, on := range slices.Sorted(maps.Keys(links)) {
		measured := slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return len(all[series{on, s.name, tools[0]}]) == 0 })
		t := tables{all, on, measured, tools}
		text += "\n### Link: " + string(on) + "\n" + t.times() + t.split() + t.costs() + t.phases()
	}
	return text
}

// tables have a column for each case.
type tables struct {
	all       results
	link      link
	scenarios []scenario
	tools     []string
}

func (t tables) header(title string) string {
	return "\n" + t.row(title, func(s scenario) string { return s.title }) + t.row("---", func(scenario) string { return "---:" })
}

func (t tables) row(title string, cell func(scenario) string) string {
	cells := []string{title}
	for _, s := range t.scenarios {
		cells = append(cells, cell(s))
	}
	return "| " + strings.Join(cells, " | ") + " |\n"
}

func (t tables) values(s scenario, tool string, of func(measurement) float64) (values []float64) {
	for _, m := range t.all[series{t.link, s.name, tool}] {
		values = append(values, of(m))
	}
	return values
}

func seconds(m measurement) float64 { return m.seconds }

func label(tool string) string {
	switch tool {
	case shipit:
		return tool
	case whole:
		return "shipit with no deltas"
	}
	return "`baseline " + tool + "`"
}

func (t tables) times() string {
	text := t.header("Time") + t.row("measurements", func(s scenario) string { return fmt.Sprint(len(t.values(s, t.tools[0], seconds))) })
	for _, tool := range t.tools {
		text += t.row(label(tool), func(s scenario) string { return spread(t.values(s, tool, seconds), 2) })
	}
	for _, baseline := range t.tools {
		if baseline == shipit || !slices.Contains(t.tools, shipit) {
			continue
		}
		text += t.row("shipit as a share of "+label(baseline), func(s scenario) string {
			share := mean(t.values(s, shipit, seconds)) / mean(t.values(s, baseline, seconds))
			return verdict(share, t.target(s, baseline))
		})
	}
	return text
}

// split shows the part of each time that a tool can shorten, and the part that is the kubelet's.
func (t tables) split() string {
	text := t.header("Until the container is created + from then on")
	for _, tool := range t.tools {
		text += t.row(label(tool), func(s scenario) string {
			before := mean(t.values(s, tool, func(m measurement) float64 { return m.untilCreated }))
			if before == 0 {
				return ""
			}
			return fmt.Sprintf("%.2f + %.2f s", before, mean(t.values(s, tool, seconds))-before)
		})
	}
	return text
}

// target is 0 where there is none.
func (t tables) target(s scenario, baseline string) float64 {
	switch {
	case baseline == registry:
		return s.targets[t.link]
	case baseline == imported && t.link == full && s.name == "edit":
		return editTargetOfImport
	}
	return 0
}

func verdict(share, target float64) string {
	if target == 0 {
		return fmt.Sprintf("%.0f%%", 100*share)
	}
	return fmt.Sprintf("%.0f%% (target %.0f%%: %s)", 100*share, 100*target, outcome(share <= target))
}

func outcome(met bool) string {
	if met {
		return "met"
	}
	return "**missed**"
}

func (t tables) costs() string {
	sent, memory := t.header("Sent by the workstation"), t.header("Peak memory of the largest process")
	for _, tool := range t.tools {
		sent += t.row(label(tool), func(s scenario) string {
			return size(mean(t.values(s, tool, bytesSent)))
		})
		memory += t.row(label(tool), func(s scenario) string {
			return size(slices.Max(t.values(s, tool, func(m measurement) float64 { return float64(m.memory) })))
		})
	}
	if slices.Contains(t.tools, shipit) {
		sent += t.row("shipit, for each node", t.sentToEach)
	}
	return sent + memory
}

func bytesSent(m measurement) float64 { return float64(m.sent) }

// sentToEach is, with a mirror, how many times the images' size was sent in all.
func (t tables) sentToEach(s scenario) string {
	total := mean(t.values(s, shipit, bytesSent))
	if images := mean(t.values(s, shipit, func(m measurement) float64 { return float64(m.imageSize) })); images > 0 {
		return fmt.Sprintf("in all, %.2f times the images' %s (target %.1f: %s)", total/images, size(images), mirrorTarget, outcome(total/images <= mirrorTarget))
	}
	each := total / float64(len(nodes))
	if s.maxBytes == 0 || t.link != uplink { // a fast link gets whole layers
		return size(each)
	}
	return fmt.Sprintf("%s (target %s: %s)", size(each), size(s.maxBytes), outcome(each <= s.maxBytes))
}

func (t tables) phases() string {
	var names []string
	for _, s := range t.scenarios {
		for _, m := range t.all[series{t.link, s.name, shipit}] {
			for _, p := range m.phases {
				if !slices.Contains(names, p.Name) {
					names = append(names, p.Name)
				}
			}
		}
	}
	if len(names) == 0 {
		return ""
	}
	text := t.header("shipit's phases")
	for _, name := range names {
		text += t.row(name, func(s scenario) string {
			return fmt.Sprintf("%.2f s", mean(t.values(s, shipit, func(m measurement) (total float64) {
				for _, p := range m.phases {
					if p.Name == name {
						total += p.Seconds
					}
				}
				return total
			})))
		})
	}
	return text
}

func size(bytes float64) string {
	if bytes < 1e6 {
		return fmt.Sprintf("%.0f kB", bytes/1e3)
	}
	if bytes < 20e6 {
		return fmt.Sprintf("%.1f MB", bytes/1e6)
	}
	return fmt.Sprintf("%.0f MB", bytes/1e6)
}

// spread writes times as their mean ± its standard error.
func spread(values []float64, decimals int) string {
	if len(values) == 1 {
		return fmt.Sprintf("%.*f s", decimals, values[0])
	}
	return fmt.Sprintf("%.*f ± %.*f s", decimals, mean(values), decimals, standardError(values))
}

func mean(values []float64) (sum float64) {
	for _, v := range values {
		sum += v
	}
	return sum / float64(len(values))
}

func standardError(values []float64) float64 {
	average, squares, n := mean(values), 0.0, float64(len(values))
	for _, v := range values {
		squares += (v - average) * (v - average)
	}
	return math.Sqrt(squares / (n - 1) / n)
}
