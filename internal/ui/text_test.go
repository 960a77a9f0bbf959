package ui

import (
	"encoding/base64"
	"encoding/json"
	"io"
	"net/url"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestText(t *testing.T) {
	for in, want := range map[string]string{
		`plain "é" 日本 $(x)`:             `plain "é" 日本 $(x)`,
		"\x1b[1;31mred\x1b[0m\x1b[2J":   "red",
		"\x1b]0;title\aa\x1b]8;;\x1b\\": "a",
		"\x1b]52;unfinished\nnext":      " next",
		"a\r\nb\tc\rd\b\x1bc":           `a b c d\x08`,
		"\u009b2J\u202e\xff":            `\u009b2J\u202e` + "\ufffd",
	} {
		equal(t, Text(in), want)
	}
	equal(t, Lines("a\r\n\tb\x1b[A\x00"), "a\n\tb\\x00")
}

func FuzzText(f *testing.F) {
	f.Add("\x1b\x1b[0m[2J\u009b日本\xc2", 5)
	f.Fuzz(func(t *testing.T, s string, room int) {
		safe := Text(s)
		if strings.ContainsFunc(safe, dangerous) || !utf8.ValidString(safe) || Text(safe) != safe {
			t.Errorf("%q became %q", s, safe)
		}
		if room > 0 && columns(truncate(safe, room)) > room {
			t.Errorf("%q does not fit %d columns", truncate(safe, room), room)
		}
	})
}

func TestWrapKeepsFlagsWhole(t *testing.T) {
	equal(t, strings.Join(Wrap("delete shop-api --cascade=orphan\nagain", 18), "|"), "delete shop-api|--cascade=orphan|again")
	equal(t, strings.Join(Wrap("no limit at all", 0), "|"), "no limit at all")
}

func TestDuration(t *testing.T) {
	for ms, want := range map[int]string{40: "40ms", 1240: "1.2s", 9990: "10s", 185e3: "3m5s", 300e3: "5m", 3600e3: "1h"} {
		equal(t, Duration(time.Duration(ms)*time.Millisecond), want)
	}
}

func TestMask(t *testing.T) {
	u := New(io.Discard, Options{})
	u.Mask("hunter2 &\"x", "abcdef", "defghi", "1", "", "true", "5432", "{\n  a-long-line-of-a-key\n}\n")
	for in, want := range map[string]string{
		"is hunter2 &\"x.": "is ***.",
		base64.StdEncoding.EncodeToString([]byte("hunter2 &\"x")): "***",
		`"hunter2 &\"x" hunter2+%26%22x`:                          `"***" ***`,
		"abcdefghi abc\x1b[0mdef":                                 "*** ***",
		"1/1 true :5432 154321":                                   "1/1 true :*** 154321",
		"{ a-long-line-of-a-key }":                                "{ *** }",
	} {
		equal(t, u.Safe(in), want)
	}
}

func TestMaskFindsAValueInsideOtherEncodings(t *testing.T) {
	const password = "p&ss/w<rd!:9 z"
	u := New(io.Discard, Options{})
	u.Mask(password)
	inJSON, _ := json.Marshal(password)
	equal(t, u.Safe(string(inJSON)), `"***"`)
	equal(t, u.Safe(url.UserPassword("app", password).String()), "app:***")
	for user, want := range map[string]string{"me": "bWU6***pAZGI=", "bob": "Ym9iOn***QGRi", "anna": "YW5uYTp***kBkYg=="} {
		equal(t, u.Safe(base64.StdEncoding.EncodeToString([]byte(user+":"+password+"@db"))), want)
	}
}

func TestMaskFindsAValueInQuotesAndInWrappedBase64(t *testing.T) {
	const long = "a token that is too long for one line of the base64 program's output"
	u := New(io.Discard, Options{})
	u.Mask("it's-open", long)
	equal(t, u.Safe(`+ login 'it'\''s-open'`), "+ login '***'")
	equal(t, u.Safe(`password: 'it''s-open'`), "password: '***'")
	encoded := base64.StdEncoding.EncodeToString([]byte(long + "\n"))
	equal(t, u.Safe(encoded[:76]+"\n"+encoded[76:]), "***\n***")
}

func TestResults(t *testing.T) {
	var b strings.Builder
	var back string
	const odd = "<\x1b[2J\u009b\u202e\n"
	if err := JSON(&b, odd); err != nil || json.Unmarshal([]byte(b.String()), &back) != nil || back != odd {
		t.Errorf("got %q, %v", back, err)
	}
	if err := Table(&b, []string{"A", "B"}, [][]string{{"日本", "x\ny"}, {"a", ""}}); err != nil {
		t.Fatal(err)
	}
	for _, after := range []string{"a\nb\n", "a\nc\a\n"} {
		if err := Diff(&b, "cm", "a\nb\n", after); err != nil {
			t.Fatal(err)
		}
	}
	equal(t, b.String(), `"<\u001b[2J\u009b\u202e\n"
A      B
日本   x y
a
--- cm (live)
+++ cm (new)
@@ -1,2 +1,2 @@
 a
-b
+c\x07
`)
}
