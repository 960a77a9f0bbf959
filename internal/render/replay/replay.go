// Package replay keeps the values that a chart generates, such as passwords, certificates and timestamps.
//
// It supplies the chart's random functions and never edits the output. A first render shows in which field each
// call's value lands. The last render returns, from each call, the value that is live in that field, so all that
// derives from it is the chart's own work. The package reads and stores nothing itself.
package replay

import (
	"crypto/sha256"
	"errors"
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

	Memory Memory
	// Known says that the memory has every value that the release has generated so far.
	Known bool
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
	// generated keeps a new value from being made twice, by call and arguments.
	generated map[string]Value
}

// Plain renders once with new values, for output that will not be deployed. With quick, those are only stand-ins.
func Plain(render func(template.FuncMap, func(*manifest.Object)) (Output, error), quick bool) (Output, error) {
	return render(functions(func(in *invocation) (Value, error) {
		if quick {
			return in.standIn()
		}
		return in.generate()
	}, map[string]bool{}), nil)
}

// Render renders a chart so that each generated value is the live one. It returns a *DoubtError if that is not certain.
func Render(req Request) (Result, error) {
	r := &replayer{Request: req, byID: map[callID]*call{}, layouts: map[string]bool{}, generated: map[string]Value{}}
	err := r.probe()
	if err != nil || len(r.lookedUp) == 0 && len(r.callsThat((*call).isGenerated)) == 0 {
		return Result{Output: r.first.Output}, err
	}
	if r.locations, err = r.Locate(r.first.Output); err != nil {
		return Result{}, err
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

func (c *call) landsIn(key manifest.Key) bool {
	return slices.ContainsFunc(c.spans, func(s span) bool { return s.Object == key })
}

// source says where a call's value came from in one render.
type source int

const (
	generated source = iota
	remembered
	guessed
)

// attempt is one render with the values that the ties give.
type attempt struct {
	pass
	draws   map[*call]Draw
	sources map[*call]source
	// unsigned is a certificate that has to be made, and whose CA has no key.
	unsigned *call
}

// settle renders until every guess reproduces the live text.
func (r *replayer) settle() (Result, error) {
	for {
		a, err := r.attempt()
		if a.unsigned != nil && r.replaceSigner(a) {
			continue
		}
		texts, again := r.texts(a.Output), false
		for _, c := range r.calls {
			if a.sources[c] != guessed || c.kind == certificate || err == nil && r.reproduces(c, texts) {
				continue
			}
			c.guesses, again = c.guesses[1:], true
			if len(c.guesses) == 0 && c.isPrecious(c.reading.Place) {
				c.doubt = &Doubt{c.reading.Place, "the chart transforms it, and no value was found that gives the live text"}
			}
		}
		if again {
			continue
		}
		if doubts := r.doubts(); len(doubts) > 0 {
			return Result{}, &DoubtError{doubts}
		}
		if err != nil {
			return Result{}, err
		}
		return r.result(a, texts), nil
	}
}

func (r *replayer) reproduces(c *call, texts map[Place]string) bool {
	g := c.reading
	found, ok := r.layoutOf(g.Place).read(g.span, texts[g.Place], []string{g.text})
	return ok && found.text == g.text
}

func (r *replayer) doubts() (doubts []Doubt) {
	for _, c := range r.calls {
		if c.doubt != nil && !slices.Contains(r.Regenerate, c.doubt.Object.String()) {
			doubts = append(doubts, *c.doubt)
		}
	}
	return doubts
}

// replaceSigner renews the CA whose key is lost, and so all its certificates. Unless one is due, the user must allow that.
func (r *replayer) replaceSigner(a attempt) bool {
	for _, ca := range r.calls {
		if ca.kind == certificate && !ca.renew && string(a.draws[ca].Text) == a.invocations[a.unsigned.id].signer.Cert {
			ca.renew = true
			if g := a.unsigned.reading; g == nil || !r.isDue(Value{Text: Bytes(g.value())}) {
				ca.doubt = &Doubt{ca.anyPlace(), fmt.Sprintf("this CA has to sign a certificate for %s, and its key was never stored",
					a.unsigned.anyPlace())}
			}
			return true
		}
	}
	return false
}

func (c *call) anyPlace() Place {
	if c.reading != nil {
		return c.reading.Place
	}
	if len(c.spans) > 0 {
		return c.spans[0].Place
	}
	return c.consumers[0].anyPlace()
}

func (r *replayer) attempt() (attempt, error) {
	a := attempt{draws: map[*call]Draw{}, sources: map[*call]source{}}
	values, taken := map[callID]Value{}, map[*Draw]bool{}
	var err error
	a.pass, err = r.run(func(id callID, in *invocation) (Value, error) {
		c := r.byID[id]
		switch {
		case c == nil || !c.isGenerated():
			return in.generate()
		case len(c.spans)+len(c.consumers) == 0 && in.kind != plain && in.kind != digest:
			return c.first, nil // it is thrown away, and a real one may take seconds to make
		}
		draw := Draw{Func: in.name, Args: r.argsOf(in, values), Exact: hash(in.args)}
		var err error
		draw.Value, a.sources[c] = r.earlierValue(c, in, draw, a, taken)
		if a.sources[c] == generated {
			draw.Value, err = r.generate(c, in, draw)
		}
		if errors.Is(err, errNoSigningKey) {
			a.unsigned = c
		}
		a.draws[c], values[id] = draw, draw.Value
		return draw.Value, err
	}, nil)
	return a, err
}

func (r *replayer) generate(c *call, in *invocation, draw Draw) (value Value, err error) {
	onlyHashed := len(c.spans) == 0 && !slices.ContainsFunc(c.consumers, func(other *call) bool { return other.kind != digest })
	if onlyHashed && (in.kind == certificate || in.kind == salted || in.kind == privateKey) {
		return c.first, nil
	}
	key := fmt.Sprint(c.id, draw.Exact)
	value, known := r.generated[key]
	if !known {
		if value, err = in.generate(); err == nil {
			r.generated[key] = value
		}
	}
	return value, err
}

// earlierValue decides, now that the call's arguments are known, whether it keeps a value.
func (r *replayer) earlierValue(c *call, in *invocation, now Draw, a attempt, taken map[*Draw]bool) (Value, source) {
	sameCall := func(d *Draw) bool { return d.Func == now.Func && d.Exact == now.Exact }
	if c.renew || c.doubt != nil && c.reading == nil {
		return Value{}, generated
	}
	if len(c.spans) == 0 {
		for _, input := range c.storedInputs() {
			if sameCall(input) && !taken[input] && !r.isDue(input.Value) {
				taken[input] = true
				return input.Value, remembered
			}
		}
		return Value{}, generated
	}
	if at := slices.IndexFunc(c.draws, sameCall); at >= 0 {
		value := c.draws[at].Value
		if g := c.keyReading; g != nil && len(g.draws) == 0 {
			value.Key = Bytes(g.value())
		}
		return r.usable(c, value, remembered)
	}
	if c.keyReading != nil && c.reading == nil && len(c.draws) == 0 {
		c.doubt = &Doubt{c.keyReading.Place, "the certificate that belongs to this key is gone"}
	}
	if len(c.guesses) == 0 || !r.mayAdopt(c, in, now, a) {
		return Value{}, generated
	}
	return r.usable(c, c.guesses[0], guessed)
}

// storedInputs are the hidden values that went into the earlier values of the call's consumers.
func (c *call) storedInputs() (inputs []*Draw) {
	for _, consumer := range c.consumers {
		if earlier := slices.Concat(consumer.draws, consumer.replaced); len(earlier) > 0 {
			for i := range earlier[0].Inputs {
				inputs = append(inputs, &earlier[0].Inputs[i])
			}
		}
		inputs = append(inputs, consumer.storedInputs()...)
	}
	return inputs
}

// usable rules out a certificate that is due, or whose key the chart needs and nobody has.
func (r *replayer) usable(c *call, value Value, from source) (Value, source) {
	if c.kind != certificate {
		return value, from
	}
	if r.isDue(value) {
		return Value{}, generated
	}
	if at := slices.IndexFunc(c.spans, func(s span) bool { return s.isKey }); at >= 0 && value.Key == "" {
		c.doubt = &Doubt{c.anyPlace(), "the chart needs its key for " + c.spans[at].Place.String() + ", and that was never stored"}
		return Value{}, generated
	}
	if c.reading != nil && c.reading.form == transformed && from == guessed {
		c.doubt = &Doubt{c.anyPlace(), "the chart transforms the certificate, so the live one cannot be read"}
		return Value{}, generated
	}
	return value, from
}

// isDue leaves somebody else's certificate alone until it has expired, since they may yet renew it.
func (r *replayer) isDue(value Value) bool {
	cert := parseCertificate(string(value.Text))
	return cert != nil && (r.Now.After(cert.NotAfter) || madeByChart(cert) && r.Now.After(renewalTime(cert)))
}

// mayAdopt reports whether a live value stays, although no call with these very arguments is known to have made it.
func (r *replayer) mayAdopt(c *call, in *invocation, now Draw, a attempt) bool {
	live, earlier := c.guesses[0], slices.Concat(c.draws, c.replaced)
	known := func(is func(*Draw) bool) bool { return slices.ContainsFunc(earlier, is) }
	sameArgs := known(func(d *Draw) bool { return d.Func == now.Func && d.Args == now.Args })
	carried := known(func(d *Draw) bool { return d.Func == "" })
	changedByHand := len(c.draws) == 0 && known(func(d *Draw) bool { return d.Func == now.Func && d.Exact == now.Exact })
	// Nothing can be checked against an argument that the earlier deploy threw away.
	ofLostInput := len(earlier) == 0 && slices.ContainsFunc(r.calls, func(input *call) bool {
		return slices.Contains(input.consumers, c) && a.sources[input] == generated && a.wentInto(input, in)
	})
	switch c.kind {
	case digest:
		if c.reading.isAnnotation() {
			// A chart that looks its password up had a checksum of a thrown-away one at the install.
			return changedByHand || r.Unchanged || !r.Known && len(earlier) == 0
		}
		return c.ofHidden && (changedByHand || carried || len(earlier) == 0)
	case salted:
		return changedByHand || carried || ofLostInput || slices.ContainsFunc(c.guesses, in.fits)
	case certificate:
		if cert := parseCertificate(string(live.Text)); cert == nil || !madeByChart(cert) {
			return sameArgs || carried || len(earlier) == 0
		}
		if len(c.draws) > 0 && !carried {
			return false
		}
		return changedByHand || in.fits(live) && (in.signer == nil || ofLostInput || isSignedBy(live, in.signer))
	}
	return changedByHand || carried || len(earlier) == 0
}

// wentInto reports whether a call's value is among another's arguments in this render.
func (a attempt) wentInto(input *call, in *invocation) bool {
	return strings.Contains(fmt.Sprint(in.args...), string(a.draws[input].Text))
}

// argsOf is a hash of a call's arguments, without the values that earlier calls have returned.
func (r *replayer) argsOf(in *invocation, values map[callID]Value) string {
	text := fmt.Sprintf("%q", fmt.Sprintln(in.args...))
	for _, c := range r.calls {
		for _, value := range []Bytes{values[c.id].Text, values[c.id].Key} {
			if len(value) >= shortestUnique && len(text) >= len(value) {
				text = strings.ReplaceAll(text, strings.Trim(fmt.Sprintf("%q", value), `"`), "")
			}
		}
	}
	return hash(text)
}

func hash(value any) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q", value)))
}

// result notes where each value has landed in the last render.
func (r *replayer) result(a attempt, texts map[Place]string) Result {
	result := Result{Output: a.Output}
	copies := map[manifest.Key]Fields{}
	keep := func(place Place) {
		if copies[place.Object] == nil {
			copies[place.Object] = Fields{}
		}
		copies[place.Object][place.Field] = texts[place]
	}
	for _, c := range r.calls {
		draw, drawn := a.draws[c]
		if !drawn || len(c.spans) == 0 {
			continue
		}
		draw.Inputs = r.inputsOf(c, a)
		if c.namesObject() {
			draw.Revision = r.Revision
		}
		forms := []string{string(draw.Text), encode(string(draw.Text)), encode(string(draw.Key))}
		forms = slices.DeleteFunc(forms, func(text string) bool { return text == "" || len(text) > longestSearched })
		for _, s := range c.spans {
			if found, ok := r.layoutOf(s.Place).read(s, texts[s.Place], forms); ok {
				draw.Landed = append(draw.Landed, Landing{s.Place, found.text})
			}
			keep(s.Place)
		}
		if a.sources[c] == generated && c.isPrecious(c.spans[0].Place) && !c.namesObject() {
			result.New = append(result.New, c.spans[0].Place)
		}
		result.Memory.Draws = append(result.Memory.Draws, draw)
	}
	result.Memory.Draws = append(result.Memory.Draws, r.carried...)
	// A password that the values give today may be left to the chart to generate tomorrow.
	for _, place := range r.places {
		if place.Object.Is(manifest.Secret) && strings.HasPrefix(place.Field, "data.") && texts[place] != "" {
			keep(place)
		}
	}
	for key, fields := range copies {
		result.Memory.Copies = append(result.Memory.Copies, Copy{key, fields})
	}
	result.Memory = Memory{}.With(result.Memory)
	return result
}

// longestSearched keeps a large value out of regular expressions. Its length finds it as well.
const longestSearched = 16 << 10

// inputsOf lists the hidden values that have gone into a call, directly or not.
func (r *replayer) inputsOf(c *call, a attempt) (inputs []Draw) {
	var feeds func(input *call) bool
	feeds = func(input *call) bool {
		return slices.Contains(input.consumers, c) || slices.ContainsFunc(input.consumers, feeds)
	}
	for _, input := range r.callsThat(feeds) {
		if draw, drawn := a.draws[input]; drawn {
			inputs = append(inputs, draw)
		}
	}
	return inputs
}
