package replay

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"text/template"
	"time"

	"github.com/Masterminds/sprig/v3"
)

// kind groups the functions whose values are found and checked in the same way.
type kind int

const (
	plain       kind = iota // random text or a random number
	clock                   // the time
	salted                  // a bcrypt hash or a ciphertext, which can be checked against its arguments
	privateKey              // in PEM
	certificate             // in PEM, with its key
	// A digest is no random function. It is supplied because the digest of a random value may be all that shows of it.
	digest
)

// invocation is one call of a supplied function in one render.
type invocation struct {
	name string
	kind kind
	args []any
	// generate makes a value as Helm does. standIn makes one that looks the same, but is quick to make and can be
	// found in the output. Both give another value each time.
	generate, standIn func() (Value, error)
	// fits reports whether a value is one that these arguments can give. It is nil if that cannot be told.
	fits func(Value) bool
	// signer is the CA that a certificate is to be signed by.
	signer *Certificate
}

// supplier decides what a call returns.
type supplier func(*invocation) (Value, error)

var sprigFuncs = sprig.TxtFuncMap()

// original returns Sprig's own function.
func original[F any](name string) F { return sprigFuncs[name].(F) }

func textValue(text string) (Value, error) { return Value{Text: Bytes(text)}, nil }

func alphanumeric(length int) string { return original[func(int) string]("randAlphaNum")(length) }

// functions are Helm's functions for random values and the time. layouts collects the formats in which the chart
// prints times.
func functions(supply supplier, layouts map[string]bool) template.FuncMap {
	funcs := template.FuncMap{}
	addRandom(funcs, supply)
	addHashes(funcs, supply)
	addClock(funcs, supply, layouts)
	addCertificates(funcs, supply)
	return funcs
}

func (supply supplier) text(in invocation) (string, error) {
	if in.standIn == nil {
		in.standIn = in.generate
	}
	value, err := supply(&in)
	return string(value.Text), err
}

func addRandom(funcs template.FuncMap, supply supplier) {
	for _, name := range []string{"randAlphaNum", "randAlpha", "randNumeric", "randAscii"} {
		funcs[name] = func(length int) (string, error) {
			in := invocation{name: name, args: []any{length}}
			in.generate = func() (Value, error) { return textValue(original[func(int) string](name)(length)) }
			if name == "randAscii" { // quoting would hide its punctuation
				in.standIn = func() (Value, error) { return textValue(alphanumeric(length)) }
			}
			return supply.text(in)
		}
	}
	funcs["randBytes"] = func(count int) (string, error) {
		return supply.text(invocation{name: "randBytes", args: []any{count}, generate: func() (Value, error) {
			text, err := original[func(int) (string, error)]("randBytes")(count)
			return Value{Text: Bytes(text)}, err
		}})
	}
	funcs["uuidv4"] = func() (string, error) {
		generate := func() (Value, error) { return textValue(original[func() string]("uuidv4")()) }
		return supply.text(invocation{name: "uuidv4", generate: generate})
	}
	funcs["shuffle"] = func(text string) (string, error) {
		generate := func() (Value, error) { return textValue(original[func(string) string]("shuffle")(text)) }
		return supply.text(invocation{name: "shuffle", args: []any{text}, generate: generate})
	}
	funcs["randInt"] = func(least, limit int) (int, error) {
		if limit <= least {
			return 0, fmt.Errorf("no number is at least %d and below %d", least, limit)
		}
		text, err := supply.text(invocation{name: "randInt", args: []any{least, limit}, generate: func() (Value, error) {
			return textValue(strconv.Itoa(original[func(int, int) int]("randInt")(least, limit)))
		}})
		number, _ := strconv.Atoi(text) // a live value that is no number is then found not to be reproduced
		return number, err
	}
}

func addHashes(funcs template.FuncMap, supply supplier) {
	for _, name := range []string{"sha1sum", "sha256sum", "sha512sum", "adler32sum"} {
		sum := original[func(string) string](name)
		funcs[name] = func(text string) (string, error) {
			generate := func() (Value, error) { return textValue(sum(text)) }
			return supply.text(invocation{name: name, kind: digest, args: []any{text}, generate: generate})
		}
	}
	hashed := func(name, password string, args ...any) (string, error) {
		return supply.text(invocation{
			name: name, kind: salted, args: args,
			generate: func() (Value, error) { return textValue(original[func(string) string]("bcrypt")(password)) },
			standIn:  func() (Value, error) { return textValue("$2a$10$" + alphanumeric(53)) },
			fits:     func(v Value) bool { return isHashOf(string(v.Text), password) },
		})
	}
	funcs["bcrypt"] = func(password string) (string, error) { return hashed("bcrypt", password, password) }
	funcs["htpasswd"] = func(user, password string) (string, error) {
		if strings.Contains(user, ":") {
			return original[func(string, string) string]("htpasswd")(user, password), nil // its complaint
		}
		hash, err := hashed("htpasswd", password, user, password)
		return user + ":" + hash, err
	}
	funcs["encryptAES"] = func(password, text string) (string, error) {
		return supply.text(invocation{
			name: "encryptAES", kind: salted, args: []any{password, text},
			generate: func() (Value, error) {
				encrypted, err := original[func(string, string) (string, error)]("encryptAES")(password, text)
				return Value{Text: Bytes(encrypted)}, err
			},
			fits: func(v Value) bool { return decryptsTo(string(v.Text), password, text) },
		})
	}
}

func addClock(funcs template.FuncMap, supply supplier, layouts map[string]bool) {
	now := func() time.Time {
		text, _ := supply.text(invocation{name: "now", kind: clock, generate: func() (Value, error) { // it cannot fail
			return timeValue(time.Now()), nil
		}})
		return timeOf(Value{Text: Bytes(text)})
	}
	// Sprig takes the present for anything that is not a time.
	orNow := func(date any) any {
		switch date.(type) {
		case time.Time, *time.Time, int, int32, int64:
			return date
		}
		return now()
	}
	inZone := func(layout string, date any, zone string) string {
		layouts[layout] = true
		return original[func(string, any, string) string]("dateInZone")(layout, orNow(date), zone)
	}
	funcs["now"] = now
	funcs["dateInZone"], funcs["date_in_zone"] = inZone, inZone
	funcs["date"] = func(layout string, date any) string { return inZone(layout, date, "Local") }
	funcs["htmlDate"] = func(date any) string { return inZone(time.DateOnly, date, "Local") }
	funcs["htmlDateInZone"] = func(date any, zone string) string { return inZone(time.DateOnly, date, zone) }
	funcs["ago"] = func(date any) string {
		then, _ := time.Parse(time.RFC3339Nano, inZone(time.RFC3339Nano, date, "UTC")) // it was just formatted
		return now().Sub(then).Round(time.Second).String()
	}
}

func timeValue(t time.Time) Value { return Value{Text: Bytes(t.Format(time.RFC3339Nano))} }

// withZone gives a time the text that is printed after its offset. Under Helm that ends with a reading of the
// process's own clock, as in "UTC m=+0.05", which only a zone of that name can reproduce.
func withZone(v Value, zone string) Value { return Value{Text: v.Text + Bytes(" "+zone)} }

func timeOf(v Value) time.Time {
	text, zone, named := strings.Cut(string(v.Text), " ")
	t, _ := time.Parse(time.RFC3339Nano, text) // timeValue made it
	if _, offset := t.Zone(); named {
		return t.In(time.FixedZone(zone, offset))
	}
	return t
}

// another returns a value that differs from the call's first one, as far as its function allows.
func (in *invocation) another(first Value) Value {
	switch in.kind {
	case clock:
		return withZone(timeValue(timeOf(first).AddDate(1, 1, 1).Add(time.Hour+time.Minute+1111111111)), "other")
	case digest:
		return Value{Text: Bytes(original[func(string) string](in.name)(rand.Text()))}
	}
	for range 64 {
		if value, err := in.standIn(); err == nil && !strings.EqualFold(string(value.Text), string(first.Text)) {
			return value
		}
	}
	return first
}
