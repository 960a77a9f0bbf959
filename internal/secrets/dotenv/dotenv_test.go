package dotenv

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"unicode/utf8"
)

var values = map[string]string{
	"A=plain":                     "plain",
	"export A=1.10":               "1.10",
	"  export\tA = spaced out  ":  "spaced out",
	"# A=old\n\nA=new # why":      "new",
	"A=a=b==":                     "a=b==",
	"A=p#ss":                      "p#ss",
	"A=#fff":                      "#fff",
	"A= # nothing":                "",
	"A=pa$$w$rd${X}$(id)":         "pa$$w$rd${X}$(id)",
	`A=C:\new\table`:              `C:\new\table`,
	`A=it's "so"`:                 `it's "so"`,
	`A={"a": 1}`:                  `{"a": 1}`,
	`A=" a # b " # why`:           " a # b ",
	`A="a\nb\"c\\d\$e\q"`:         "a\nb\"c\\d$e\\q",
	`A='a\nb\'`:                   `a\nb\`,
	`A='it'\''s'`:                 "it's",
	"A=\"one\n# two\nB=three\"\n": "one\n# two\nB=three",
	"A='one\n\ntwo'":              "one\n\ntwo",
	"B=b\nA=x${B}$B":              "xb$B",
	"B=b\nA=\"${B}\\${B}\"":       "b${B}",
	"B=b\nA='${B}'":               "${B}",
	"---\nA=same\nA='same'\n...":  "same",
	"A='one\r\ntwo'\r\nB=b\rC=c":  "one\ntwo",
}

func TestValues(t *testing.T) {
	for text, want := range values {
		got, err := Parse(text)
		if value, ok := got.Values["A"]; err != nil || !ok || value != want {
			t.Errorf("Parse(%q) = %q, %v; want A=%q", text, got.Values, err, want)
		}
	}
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"A=$(cat hunter2)":          "1 A has a command",
		"#\nA=\"x $(cat hunter2)\"": "2 A has a command",
		"A=`cat hunter2`":           "1 A has a command",
		"A=db://${hunter2}/x":       "1 A refers to a variable that",
		"B=b\nA=${B:-hunter2}":      "2 A refers to a variable that",
		"A=${B}\nB=hunter2":         "1 A refers to a variable that",
		"B=$(hunter2)\nA=${B}":      "2 A has a command",
		"B=b\nA=hunter2$B":          "2 A refers to a variable without braces",
		"A=$HOME/hunter2":           "1 A refers to a variable without braces",
		"A='$(x) ${X}'":             "", `A="\$(x) \${X}"`: "", "B=b\nA=${B}": "", "A=$2a$10$N9qo8uLO": "", "A=pa$$w`rd$Xy": "", "A=x # $(x)": "",
	} {
		file, err := Parse(text)
		got := ""
		for _, w := range file.Warnings {
			got = fmt.Sprint(w.Line, " ", w.Name, " ", w.Msg)
		}
		if err != nil || !strings.HasPrefix(got, want) || (got == "") != (want == "") || strings.Contains(got, "hunter2") {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestErrorsNameTheLineAndNoValue(t *testing.T) {
	bomb := "V0=hunter2\n"
	for i := range 40 {
		bomb += fmt.Sprintf("V%d=${V%d}${V%d}\n", i+1, i, i)
	}
	for text, want := range map[string]string{
		"A=1\nhunter2\n":            "line 2: expected NAME=value",
		"A: hunter2\n":              "line 1: expected NAME=value",
		"A='1\n2'\nB=\"hunter2\n":   "line 3: the quote that opens this value is never closed",
		"A=\"x\"hunter2\"":          "line 1: text follows the quote",
		"A=hunter2\n\nA=hunter22\n": "line 3: duplicate key A: line 1",
		bomb:                        "limit of 1024 KiB",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("Parse(%.40q) gave %v, want %q", text, err, want)
		}
	}
}

// FuzzParse checks that whatever is read can be quoted and read again.
func FuzzParse(f *testing.F) {
	for text := range values {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Parse(text)
		if err != nil || !utf8.ValidString(text) {
			return
		}
		var quoted strings.Builder
		for name, value := range got.Values {
			fmt.Fprintf(&quoted, "%s='%s'\n", name, strings.ReplaceAll(value, "'", shellApostrophe))
		}
		if again, err := Parse(quoted.String()); err != nil || !maps.Equal(got.Values, again.Values) {
			t.Errorf("%q became %q, %v", got.Values, again.Values, err)
		}
	})
}
