package replay

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// This file renders with the values that the calls are tied to. Whether a call keeps its value is decided when it
// is made, since its arguments may hold the values of earlier calls.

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
		if again || err == nil && r.doubtPositions(a, texts) {
			continue
		}
		if err == nil {
			r.doubtRenames(a, texts)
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
	return !slices.ContainsFunc(append([]*reading{c.reading}, c.peers...), func(g *reading) bool {
		found, ok := r.layoutOf(g.Place).read(g.span, texts[g.Place], []string{g.text})
		return !ok || found.text != g.text
	})
}

func (r *replayer) doubts() (doubts []Doubt) {
	for _, c := range r.calls {
		if c.doubt != nil && c.isPrecious(c.doubt.Place) && !slices.Contains(r.Regenerate, c.doubt.Object.String()) {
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
		case len(c.spans)+len(c.consumers) == 0 && in.kind != plain && in.kind != digest && r.locatesAll():
			return c.first, nil // it is thrown away, and a real one may take seconds to make
		}
		draw := Draw{Func: in.name, Args: r.argsOf(in, values), Exact: hash(in.args), Part: c.part}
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

// locatesAll is false if kustomize drops an object, from which it may have copied a value first.
func (r *replayer) locatesAll() bool { return len(r.locations) == len(r.first.Objects) }

func (r *replayer) generate(c *call, in *invocation, draw Draw) (value Value, err error) {
	onlyHashed := len(c.spans) == 0 && !slices.ContainsFunc(c.consumers, func(other *call) bool { return other.kind != digest })
	if onlyHashed && r.locatesAll() && (in.kind == certificate || in.kind == salted || in.kind == privateKey) {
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
	if c.renew || c.doubt != nil && c.reading == nil {
		return Value{}, generated
	}
	if ca, found := r.carriedCA(c, now); found {
		return ca, remembered
	}
	if len(c.spans) == 0 {
		for _, input := range c.storedInputs() {
			if now.isSameCall(input) && !taken[input] && !r.isDue(input.Value) {
				taken[input] = true
				return input.Value, remembered
			}
		}
		return Value{}, generated
	}
	if at := slices.IndexFunc(c.draws, now.isSameCall); at >= 0 {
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

// carriedCA finds the CA of a call that lands only in new fields, because the chart looks the old ones up.
// The certificate of a component that is enabled later is then signed by the CA that the others trust.
func (r *replayer) carriedCA(c *call, now Draw) (Value, bool) {
	if c.reading != nil || !strings.HasPrefix(c.name, "genCA") {
		return Value{}, false
	}
	for _, d := range slices.Backward(r.Memory.Draws) {
		inUse := slices.ContainsFunc(d.Landed, func(l Landing) bool { return strings.Contains(r.text[l.Place], l.Text) })
		if now.isSameCall(&d) && d.Key != "" && inUse && !r.isDue(d.Value) {
			return d.Value, true
		}
	}
	return Value{}, false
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
		c.doubt = &Doubt{c.anyPlace(), "the chart needs its key for " + c.spans[at].String() + ", and that was never stored"}
		return Value{}, generated
	}
	if c.reading != nil && c.reading.form == transformed && from == guessed {
		c.doubt = &Doubt{c.anyPlace(), "the chart transforms the certificate, so the live one cannot be read"}
		return Value{}, generated
	}
	return value, from
}

func (r *replayer) isDue(value Value) bool {
	cert := parseCertificate(string(value.Text))
	return cert != nil && r.Now.After(renewalTime(cert))
}

// mayAdopt reports whether a live value stays, although no call with these very arguments is known to have made it.
func (r *replayer) mayAdopt(c *call, in *invocation, now Draw, a attempt) bool {
	live, earlier := c.guesses[0], slices.Concat(c.draws, c.replaced)
	known := func(is func(*Draw) bool) bool { return slices.ContainsFunc(earlier, is) }
	// Once a call has adopted a value whose origin was not known, that call's arguments count.
	carried := len(earlier) > 0 && earlier[0].Func == ""
	unrecorded := carried || len(earlier) == 0
	changedByHand := len(c.draws) == 0 && known(now.isSameCall)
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
		return c.ofHidden && (changedByHand || unrecorded)
	case salted:
		return changedByHand || carried || ofLostInput || slices.ContainsFunc(c.guesses, in.fits)
	case certificate:
		if cert := parseCertificate(string(live.Text)); cert == nil || !madeByChart(cert) {
			return unrecorded || known(func(d *Draw) bool { return d.Func == now.Func && d.Args == now.Args })
		}
		if len(c.draws) > 0 && !carried {
			return false
		}
		return changedByHand || in.fits(live) && (in.signer == nil || ofLostInput || isSignedBy(live, in.signer))
	}
	return changedByHand || unrecorded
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

// hash prints the value twice, since %q shows where each text ends, but makes all large numbers one character.
func hash(value any) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%q %[1]v", value)))
}
