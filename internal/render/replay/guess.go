package replay

import (
	"cmp"
	"encoding/base32"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// guesses lists the values from which the chart may have made the live text. Rendering shows which one is right.
// The text itself is right wherever the chart only trims a value or changes its case.
func (r *replayer) guesses(c *call) (guesses []Value) {
	g := c.reading
	switch {
	case g == nil:
		return nil
	case c.kind == certificate:
		value := Value{Text: Bytes(g.value())}
		if c.keyReading != nil {
			value.Key = Bytes(c.keyReading.value())
		}
		return []Value{value}
	case c.kind == clock:
		return r.guessTimes(c, r.text[g.Place][g.start:g.end], g.text)
	}
	texts := []string{g.value(), encode(g.value())}
	if unescaped, err := url.QueryUnescape(g.text); err == nil {
		texts = append(texts, unescaped)
	}
	var unquoted string
	if json.Unmarshal([]byte(`"`+g.text+`"`), &unquoted) == nil {
		texts = append(texts, unquoted)
	}
	if g.form == transformed {
		for text, ok := decode(g.text); ok && text != ""; text, ok = decode(text) {
			texts = append(texts, text)
		}
		if decoded, err := base32.StdEncoding.DecodeString(g.text); err == nil {
			texts = append(texts, string(decoded))
		}
		texts = append(texts, r.guessNumber(c)...)
	}
	for _, text := range texts {
		if value := (Value{Text: Bytes(text)}); !slices.Contains(guesses, value) {
			guesses = append(guesses, value)
		}
	}
	return guesses
}

// guessNumber undoes an addition.
func (r *replayer) guessNumber(c *call) []string {
	g := c.reading
	first, err1 := strconv.Atoi(string(c.first.Text))
	shown, err2 := strconv.Atoi(r.text[g.Place][g.start:g.end])
	live, err3 := strconv.Atoi(g.text)
	if cmp.Or(err1, err2, err3) != nil {
		return nil
	}
	return []string{strconv.Itoa(first + live - shown)}
}

// guessTimes moves the first render's time by as much as the live text differs from what that time was shown as.
// That holds for any time zone, and for any duration that the chart adds.
func (r *replayer) guessTimes(c *call, shown, live string) (guesses []Value) {
	const printed = "2006-01-02 15:04:05.999999999 -0700" // and then the zone, when a chart gives no layout
	if words := strings.SplitN(live, " ", 4); len(words) == 4 {
		if t, err := time.Parse(printed, strings.Join(words[:3], " ")); err == nil {
			guesses = append(guesses, withZone(timeValue(t), words[3]))
		}
	}
	first := timeOf(c.first)
	layouts := append(slices.Sorted(maps.Keys(r.layouts)), time.RFC3339Nano, printed+" MST")
	for _, layout := range layouts {
		from, ok1 := parseStart(layout, shown)
		to, ok2 := parseStart(layout, live)
		if ok1 && ok2 {
			guesses = append(guesses, timeValue(first.Add(to.Sub(from))))
		}
	}
	from, err1 := strconv.ParseInt(shown, 10, 64)
	to, err2 := strconv.ParseInt(live, 10, 64)
	if err1 == nil && err2 == nil {
		for _, unit := range []time.Duration{time.Second, time.Millisecond, time.Nanosecond} {
			guesses = append(guesses, timeValue(first.Add(time.Duration(to-from)*unit)))
		}
	}
	return guesses
}

// parseStart parses a time that may lack the layout's ending, such as a zone that did not vary.
func parseStart(layout, text string) (time.Time, bool) {
	for end := len(layout); end > 0; end-- {
		if t, err := time.Parse(layout[:end], text); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}
