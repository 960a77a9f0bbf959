// Bench measures shipit against the two baselines. e2e/bench runs it on the lab's workstation.
package main

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"
)

type options struct {
	runs, repeats       int
	saves, files        int
	quick, verbose      bool
	cases, links, tools []string
	apps                []string
}

// series names the runs that are averaged together.
type series struct {
	link           link
	scenario, tool string
}

type results map[series][]measurement

// step is a case on a link, and how often one app goes through it.
type step struct {
	scenario string
	link     link
	repeats  int
}

// quickSteps repeat the short cases most, since the kubelet's tick is most of their noise.
var quickSteps = []step{
	{"edit", full, 10}, {"source", uplink, 4}, {"deps", uplink, 2}, {"program", uplink, 2}, {"large", uplink, 1}, {mirrorCase, uplink, 1},
}

func main() {
	var opts options
	flags := flag.NewFlagSet("e2e/bench", flag.ContinueOnError)
	flags.IntVar(&opts.runs, "runs", 10, "runs, each with new apps")
	flags.IntVar(&opts.repeats, "repeat", 1, "times that each change is made and measured in a run")
	cases := flags.String("cases", "first,edit,unchanged,binary,rollback,chart", "cases to measure, of "+strings.Join(scenarioNames(), ","))
	links := flags.String("links", "full,100mbit", "full; a rate for each node's link, as tc reads it; or uplink: "+uplinkRate+" for all nodes together")
	tools := flags.String("tools", "", "shipit, and the baselines to compare it with: "+strings.Join(defaultTools, ",")+" by default; "+
		whole+" is shipit with no deltas.\nWith -apps: "+strings.Join(tutorialTools, ","))
	flags.BoolVar(&opts.quick, "quick", false, "one run of the one-line edit, and of the real edits and mirror over the uplink, against the registry")
	flags.IntVar(&opts.saves, "saves", 0, "time this many saves under shipit dev and Tilt, in place of the cases")
	flags.IntVar(&opts.files, "files", 0, "with -saves: more files in the copied folder")
	apps := flags.String("apps", "", "with -saves: tutorial apps in place of the sample, of "+strings.Join(tutorialNames(), ","))
	flags.BoolVar(&opts.verbose, "v", false, "with -saves: show what each tool has printed, shipit with -v")
	checkOnly := flags.Bool("check", false, "only check the flags, and print the programs that the lab needs for them")
	if flags.Parse(os.Args[1:]) != nil {
		os.Exit(2)
	}
	opts.cases, opts.links, opts.tools = strings.Split(*cases, ","), strings.Split(*links, ","), defaultTools
	if *apps != "" {
		opts.apps, opts.tools = strings.Split(*apps, ","), tutorialTools
	}
	if *tools != "" {
		opts.tools = strings.Split(*tools, ",")
	}
	if opts.quick {
		opts.runs, opts.tools = 1, []string{shipit, registry}
	}
	err := opts.check(flags.Args())
	if err == nil && *checkOnly {
		fmt.Println(strings.Join(opts.programs(), " "))
	} else if err == nil {
		err = bench(opts)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (o options) check(args []string) error {
	if o.runs < 1 || o.repeats < 1 || len(args) > 0 {
		return errors.New("takes only flags, and at least one run")
	}
	if len(o.apps) > 0 {
		if o.saves < 1 || o.files > 0 {
			return errors.New("-apps needs -saves, and takes no -files")
		}
		return errors.Join(among("app", o.apps, tutorialNames()), among("tool", o.tools, tutorialTools))
	}
	return errors.Join(among("case", o.cases, scenarioNames()), among("tool", o.tools, append(defaultTools, whole)))
}

// rounds has the steps of each new set of apps.
func (o options) rounds() (rounds [][]step) {
	if o.quick {
		return [][]step{quickSteps}
	}
	for _, on := range o.links {
		var steps []step
		for _, s := range scenarios {
			if slices.Contains(o.cases, s.name) {
				steps = append(steps, step{s.name, link(on), o.repeats})
			}
		}
		rounds = append(rounds, slices.Repeat([][]step{steps}, o.runs)...)
	}
	return rounds
}

func (o options) any(match func(step) bool) bool {
	return slices.ContainsFunc(slices.Concat(o.rounds()...), match)
}

func (o options) programs() []string {
	switch {
	case len(o.apps) > 0 && slices.Contains(o.tools, tilt):
		return []string{"bases", tilt}
	case len(o.apps) > 0:
		return []string{"bases"}
	case o.saves > 0:
		return []string{tilt}
	case o.any(isMirror):
		return []string{"helm", "spegel"}
	}
	return []string{"helm"}
}

func among(what string, chosen, known []string) error {
	for _, name := range chosen {
		if !slices.Contains(known, name) {
			return fmt.Errorf("unknown %s %q: choose from %s", what, name, strings.Join(known, ", "))
		}
	}
	return nil
}

func bench(opts options) (err error) {
	if labScript == "" {
		return errors.New("runs only in the lab: use e2e/bench")
	}
	if len(opts.apps) > 0 {
		return benchTutorials(opts)
	}
	if opts.saves > 0 {
		return benchSaves(opts)
	}
	if opts.any(func(s step) bool { return s.link == uplink }) {
		defer func() { err = errors.Join(err, lab("registry", "off")) }()
		if err := lab("registry", "on"); err != nil {
			return err
		}
	}
	all, rounds := results{}, opts.rounds()
	for i, steps := range rounds {
		fmt.Fprintf(os.Stderr, "run %d of %d\n", i+1, len(rounds))
		if err := round(opts.tools, slices.DeleteFunc(slices.Clone(steps), isMirror), all); err != nil {
			return err
		}
		if i := slices.IndexFunc(steps, isMirror); i >= 0 {
			if err := mirrorRound(opts.tools, steps[i], all); err != nil {
				return err
			}
		}
	}
	fmt.Print(report(opts.tools, all))
	return nil
}

// round takes a new app for each tool through the steps.
func round(tools []string, steps []step, all results) error {
	if len(steps) == 0 {
		return nil
	}
	return withApps(tools, func(apps []*app) error {
		for _, a := range apps {
			a.link = steps[0].link
			if steps[0].scenario != "first" { // every other case needs that
				if _, err := a.deploy("up"); err != nil {
					return err
				}
			}
		}
		for _, s := range steps {
			if err := s.take(apps, all); err != nil {
				return err
			}
		}
		return nil
	})
}

func withApps(tools []string, do func([]*app) error) (err error) {
	var apps []*app
	defer func() {
		for _, a := range apps {
			err = errors.Join(err, a.remove())
		}
		err = errors.Join(err, pruneBuilder())
	}()
	for _, tool := range tools {
		a, err := newApp(tool)
		if err != nil {
			return err
		}
		apps = append(apps, a)
	}
	return do(apps)
}

// take has the tools take turns in a random order, so that whatever else the machine does falls on all alike.
func (st step) take(apps []*app, all results) error {
	s := scenarios[slices.Index(scenarioNames(), st.scenario)]
	for _, a := range apps {
		if err := s.begin(a, st.link); err != nil {
			return fmt.Errorf("%s, setting up %s: %w", a.tool, s.name, err)
		}
	}
	for i := 0; i < st.repeats && (i == 0 || !s.once); i++ {
		for _, turn := range rand.Perm(len(apps)) {
			a := apps[turn]
			m, err := s.measure(a)
			if err != nil {
				return fmt.Errorf("%s, %s: %w", a.tool, s.title, err)
			}
			fmt.Fprintf(os.Stderr, "  %-9s %-7s %-9s %6.2f s %9s\n", s.name, st.link, a.tool, m.seconds, size(float64(m.sent)))
			key := series{st.link, s.name, a.tool}
			all[key] = append(all[key], m)
		}
	}
	return nil
}

// pause is random because the kubelet looks at containers once a second: runs in step with it would
// all be lucky or all unlucky.
func pause() { time.Sleep(500*time.Millisecond + rand.N(time.Second)) }
