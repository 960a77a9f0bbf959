package sops

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/testkit/sopstest"
)

const secret = "apiVersion: v1\nkind: Secret\nmetadata:\n    name: database\nstringData:\n    password: hunter2\n"

func decrypt(t *testing.T, path, text string) (string, error) {
	t.Helper()
	f := Recognize(path, []byte(text))
	if f == nil {
		t.Fatalf("%s is not recognised:\n%s", path, text)
	}
	plain, err := f.Decrypt(t.Context())
	return string(plain.Content), err
}

func ownKey(t *testing.T) sopstest.Key {
	key := sopstest.NewKey(t)
	t.Setenv("SOPS_AGE_KEY_FILE", key.File)
	return key
}

func TestEachFormatComesBackAsItWas(t *testing.T) {
	key := ownKey(t)
	for _, c := range []struct {
		format Format
		plain  string
		flags  []string
		value  string
	}{
		{Dotenv, "# note\nA=hunter2\nB_unencrypted=shown\n", nil, "hunter2"},
		{YAML, secret, nil, "hunter2"},
		{YAML, secret + "---\n" + secret, sopstest.FluxStyle, "hunter2"},
		{JSON, "{\n\t\"a\": \"hunter2\"\n}\n", nil, "hunter2"},
		{INI, "[db]\na = hunter2\n", nil, "hunter2"},
		{Binary, "\x00\xff\r\n", nil, "\x00\xff\r\n"},
	} {
		encrypted := key.Encrypt(string(c.format), c.plain, c.flags...)
		windows := "\ufeff" + strings.ReplaceAll(encrypted, "\n", "\r\n")
		f := Recognize("file", []byte(windows))
		if f == nil || f.Format != c.format || f.hasPlainValues() {
			t.Fatalf("%s is recognised as %+v", c.format, f)
		}
		plain, err := f.Decrypt(t.Context())
		if err != nil || string(plain.Content) != c.plain || !slices.Equal(slices.Compact(plain.Values), []string{c.value}) {
			t.Errorf("%s: got %q, %v", c.format, plain, err)
		}
		if standIn, _ := f.StandIn(); HasCiphertext(string(standIn)) || strings.Contains(string(standIn), "sops") {
			t.Errorf("%s has the stand-in %s", c.format, standIn)
		}
		if Recognize("file", []byte(c.plain)) != nil {
			t.Errorf("plain %s is taken for encrypted", c.format)
		}
	}
}

func TestBlanksAtTheEndsOfDotenvLines(t *testing.T) {
	encrypted := ownKey(t).Encrypt("dotenv", "# note\nA=one \n")
	got, err := decrypt(t, "a.env", strings.ReplaceAll(encrypted, "\n", " \n\t\n"))
	if err != nil || got != "# note\nA=one \n" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestJoinedFilesAreDecryptedOneByOne(t *testing.T) {
	key := ownKey(t)
	other := strings.ReplaceAll(secret, "hunter2", "swordfish")
	joined := "---\n" + key.Encrypt("yaml", secret) + "---\nkind: Plain\n---\n" + key.Encrypt("yaml", other, sopstest.FluxStyle...)
	got, err := decrypt(t, "all.yaml", joined)
	if want := secret + "---\nkind: Plain\n---\n" + other; err != nil || got != want {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestATamperedFileIsNotAMissingKey(t *testing.T) {
	encrypted := ownKey(t).Encrypt("dotenv", "A=one\nB=two\n")
	for says, text := range map[string]string{
		"MAC mismatch":      regexp.MustCompile(`(?m)^A=.*\n`).ReplaceAllString(encrypted, ""),
		"renamed":           "C" + encrypted[1:],
		"not encrypted":     encrypted + "C=hunter2\n",
		"dotenv input line": encrypted + "hunter2\n",
	} {
		_, err := decrypt(t, "a.env", text)
		if err == nil || Unavailable(err) || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("want %q, got %v", says, err)
		}
	}
}

func TestOnlyAFileWithItsOwnSOPSSectionIsEncrypted(t *testing.T) {
	key := ownKey(t)
	for _, format := range []string{"dotenv", "ini", "yaml", "json"} {
		plain := map[string]string{"dotenv": "a=b", "ini": "[s]\na=b", "yaml": "a: b", "json": `{"a": "b"}`}[format]
		indented := strings.ReplaceAll("\n"+key.Encrypt(format, plain), "\n", "\n    ")
		if f := Recognize("a.yaml", []byte("kind: ConfigMap\nsops: enabled\ndata:\n  file: |"+indented)); f != nil {
			t.Errorf("a manifest that holds an encrypted %s file is taken for %s", format, f.Format)
		}
	}
	flow := "# JSON is YAML, and with this comment it is nothing else\n" + strings.ReplaceAll(key.Encrypt("json", `{"a": "b"}`), "\t", " ")
	if got, err := decrypt(t, "a.yaml", flow); err != nil || !strings.Contains(got, "a: b") {
		t.Errorf("flow style gave %q, %v", got, err)
	}
}

func TestTheSumFollowsTheValuesAndNotTheRecipients(t *testing.T) {
	key := ownKey(t)
	sum := func(text string) string { return Recognize("a.env", []byte(text)).Sum() }
	text := key.Encrypt("dotenv", "A=one\n")
	if sum(text) != sum(strings.ReplaceAll(text+"sops_age__list_1__map_recipient=age1other\n", "\n", "\r\n")) {
		t.Error("a recipient or the line ends changed the sum")
	}
	if sum(text) == sum(key.Encrypt("dotenv", "A=one\n")) || sum(text) == sum("B"+text[1:]) {
		t.Error("the sum can be guessed from the value, or misses a renamed key")
	}
}

func TestAFileWithAnAddedValueIsStillSecret(t *testing.T) {
	key := ownKey(t)
	env, flux := key.Encrypt("dotenv", "A=one\n"), key.Encrypt("yaml", secret, sopstest.FluxStyle...)
	path := filepath.Join(t.TempDir(), "file")
	for text, want := range map[string]bool{
		env: true, env + "B=two\n": false, "A=one\n": false,
		flux: true, flux + "---\n" + secret: false, strings.Replace(flux, "stringData:\n", "stringData:\n    new: value\n", 1): false,
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil || IsEncrypted(path) != want {
			t.Errorf("want %v (%v) for:\n%s", want, err, text)
		}
	}
}
