// Package replay keeps the values that a chart generates, such as passwords, certificates and timestamps.
//
// It supplies the chart's random functions and never edits the output. A first render shows in which field each
// call's value lands. The last render returns, from each call, the value that is live in that field, so all that
// derives from it is the chart's own work. The package reads and stores nothing itself.
package replay

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/template"
	"time"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Object is one object of a chart's output.
type Object struct {
	*manifest.Object
	// Template is the file that it came from, such as db/templates/secret.yaml. ID adds its position there.
	Template, ID string
	// YAML is its text.
	YAML string
}

// Output is one render of a chart.
type Output struct {
	Text, Notes string
	Objects     []Object
	// Values are those that the templates were given.
	Values map[string]any
}

// Location is what an object of the chart is in the cluster, after kustomize has renamed and patched it.
type Location struct {
	manifest.Ref
	// Overridden are the fields whose deployed value is not the chart's.
	Overridden map[string]bool
}

// Request is one release to render.
type Request struct {
	// Render renders the chart with these functions. It passes each Secret that lookup finds to lookedUp, if that is set.
	Render func(funcs template.FuncMap, lookedUp func(*manifest.Object)) (Output, error)
	// Locate returns the location of each object by its ID, and Live those of the objects that exist.
	Locate func(Output) (map[string]Location, error)
	Live   func([]manifest.Ref) (manifest.Set, error)

	// Release tells this release from the others that share the Memory.
	Release string
	Memory  Memory
	// Known says that the memory has every value that the release has generated so far.
	Known bool
	// Last is where the release had those values in its last deploy.
	Last Usage
	// Unchanged says that the live objects were rendered from these very inputs.
	Unchanged bool
	Revision  int
	// Previous is an earlier output of this revision, if the memory lacks the names that were generated for it.
	Previous []Object
	// Regenerate names the objects, as in secret/db, that may get a new value where the live one is in doubt.
	Regenerate []string
	Now        time.Time
}

// Result is a render in which the live values have stayed.
type Result struct {
	Output
	// Memory is what has to be stored before the output is deployed.
	Memory Memory
	Usage  Usage
	// New are the fields that have got a value which is not from an earlier deploy.
	New []Place
}

// Doubt is a generated field whose live value cannot be tied to a call.
type Doubt struct {
	Place
	Reason string
}

// DoubtError refuses a render that might replace a live value.
type DoubtError struct{ Doubts []Doubt }

func (e *DoubtError) Error() string {
	var lines, objects []string
	for _, doubt := range e.Doubts {
		lines = append(lines, fmt.Sprintf("the generated value in %s cannot be kept: %s", doubt.Place, doubt.Reason))
		objects = append(objects, doubt.Object.String())
	}
	slices.Sort(objects)
	return fmt.Sprintf("%s\n  give the live value in the chart's values. Or, if nothing depends on it, allow a new one in deploy.yaml: regenerate: [%s]",
		strings.Join(slices.Compact(lines), "\n"), strings.Join(slices.Compact(objects), ", "))
}

// replayer is the state of one call of Render.
type replayer struct {
	Request
	first     pass
	calls     []*call
	byID      map[callID]*call
	layouts   map[string]bool // of the times that the chart prints
	lookedUp  []manifest.Key
	locations map[string]Location
	// text is the fields of the first render, and places lists them in order.
	text    map[Place]string
	places  []Place
	live    map[manifest.Key]Fields
	carried []Draw
	// orders are those of the listings that are not sorted, and adopted are the new ones among them.
	orders, adopted map[string][]string
	ofListings      map[callID]bool // the digests that depend on an order
	// generated keeps a new value from being made twice, by call and arguments.
	generated map[string]Value
}

// Plain renders once with new values, for output that will not be deployed. With quick, those are only stand-ins.
func Plain(render func(template.FuncMap, func(*manifest.Object)) (Output, error), quick bool) (Output, error) {
	funcs := functions(func(in *invocation) (Value, error) {
		if quick {
			return in.standIn()
		}
		return in.generate()
	}, map[string]bool{})
	addListings(funcs, "", nil, func(listing) {})
	return render(funcs, nil)
}

// Render renders a chart so that each generated value is the live one. It returns a *DoubtError if that is not certain.
func Render(req Request) (Result, error) {
	r := &replayer{
		Request: req, byID: map[callID]*call{}, layouts: map[string]bool{}, generated: map[string]Value{},
		orders: union(req.Memory.Orders, nil), adopted: map[string][]string{}, ofListings: map[callID]bool{},
	}
	err := r.probe()
	if err != nil || len(r.lookedUp)+len(r.first.listings)+len(r.callsThat((*call).isGenerated)) == 0 {
		return Result{Output: r.first.Output}, err
	}
	if r.locations, err = r.Locate(r.first.Output); err != nil {
		return Result{}, err
	}
	if !r.Known {
		if err := r.adoptOrders(r.first.listings); err != nil {
			return Result{}, err
		}
	}
	if len(r.adopted)+len(r.ofListings) > 0 {
		maps.Copy(r.orders, r.adopted)
		if err := r.probe(); err != nil {
			return Result{}, err
		}
	}
	if len(r.lookedUp)+len(r.adopted)+len(r.callsThat((*call).isGenerated)) == 0 {
		return Result{Output: r.first.Output}, nil
	}
	r.trace()
	r.setAsideNamed()
	if err := r.readLive(); err != nil {
		return Result{}, err
	}
	// A value that shows in a new field may have been in an old one in another form.
	if len(r.live)+len(r.Memory.Draws) > 0 {
		r.findTransformed(r.callsThat(func(c *call) bool {
			return len(c.spans) > 0 && !slices.ContainsFunc(c.spans, func(s span) bool {
				text, _ := r.earlier(s.Place)
				return text != "" || s.form == transformed
			})
		}))
		if err := r.readLive(); err != nil {
			return Result{}, err
		}
	}
	r.tieAll()
	return r.settle()
}

// setAsideNamed makes an object with a generated name go by its place in the chart, which lasts.
func (r *replayer) setAsideNamed() {
	r.locations = maps.Clone(r.locations)
	renamed := map[manifest.Key]manifest.Key{}
	for _, object := range r.first.Objects {
		at := r.locations[object.ID]
		if len(r.layoutOf(Place{at.Key, nameField}).spans) > 0 {
			was := at.Key
			at.Name, at.Version = object.ID, ""
			renamed[was], r.locations[object.ID] = at.Key, at
		}
	}
	for _, c := range r.calls {
		for i, s := range c.spans {
			if key, ok := renamed[s.Object]; ok {
				c.spans[i].Object = key
			}
		}
	}
	r.readFirst()
}

func (r *replayer) readFirst() {
	r.text = r.texts(r.first.Output)
	r.places = slices.SortedFunc(maps.Keys(r.text), comparePlaces)
}

// readLive reads the objects in which values land.
func (r *replayer) readLive() error {
	r.live = map[manifest.Key]Fields{}
	var refs []manifest.Ref
	for _, at := range r.locations {
		if at.Version != "" && len(r.callsThat(func(c *call) bool { return c.landsIn(at.Key) })) > 0 {
			refs = append(refs, at.Ref)
		}
	}
	objects, err := r.Live(refs)
	for key, object := range objects {
		r.live[key] = FieldsOf(object)
	}
	for _, object := range r.Previous {
		if at, ok := r.locations[object.ID]; ok && at.Version == "" {
			r.live[at.Key] = FieldsOf(object.Object)
		}
	}
	return err
}
