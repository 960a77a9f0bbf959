package chart

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"golang.org/x/crypto/bcrypt"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/render/replay"
)

// secretOf is a template of the Secret db with these lines of stringData.
func secretOf(lines ...string) string {
	return "\n---\napiVersion: v1\nkind: Secret\nmetadata: {name: db}\nstringData:\n  " + strings.Join(lines, "\n  ") + "\n"
}

func TestLiveValuesStayInEveryForm(t *testing.T) {
	for _, expression := range []string{
		`randAlphaNum 20`, `randAscii 20`, `randAlphaNum 4`, `randNumeric 6`, `randAlphaNum 20 | upper`, `randAlphaNum 40 | trunc 10`,
		`randAlphaNum 20 | b64enc | b64enc`, `randAlphaNum 20 | b32enc`, `randAscii 20 | urlquery`, `randAscii 20 | toJson`,
		`randAlphaNum 20 | sha256sum | trunc 16`, `randAlphaNum 20 | lower | sha1sum`, `randBytes 32`, `uuidv4`, `uuidv4 | replace "-" ""`,
		`print (randAlpha 1) (randAlphaNum 15)`, `printf "%s-%s" (randAlphaNum 12) (randAlphaNum 12)`, `randInt 1000 900000`,
		`add 30000 (randInt 0 2000)`, `shuffle "abcdefghijkl"`, `bcrypt "open"`, `htpasswd "me" (randAlphaNum 12)`, `encryptAES "key" "text"`,
		`now`, `now | date "2006-01-02T15:04:05Z07:00"`, `now | unixEpoch`, `now | dateModify "24h" | date "Jan 2 15:04:05.000"`,
		`printf "built %s by me" now`, `now.UTC`, `now | toJson`,
		`genPrivateKey "ecdsa"`, `genPrivateKey "ed25519" | b64enc`, `(genCA "ca" 365).Cert`,
		`(genSignedCert "db" nil nil 365 (genCA "ca" 365)).Cert`, `printf "a:\n%s" (genPrivateKey "ecdsa" | indent 4)`,
		`dict "user" "me" "password" (randAlphaNum 16) | toJson`, `printf "me:%s" (randAlphaNum 16) | b64enc`,
	} {
		t.Run(expression, func(t *testing.T) {
			t.Parallel()
			h := newHome(t)
			line := "value: {{ " + expression + " | quote }}"
			h.write("templates/all.yaml", secretOf(line))
			h.installWithHelm()
			want := h.secret("db")["value"]
			for i, step := range []func(){
				func() {},
				func() { h.write("templates/all.yaml", secretOf(`added: {{ randAlphaNum 20 | quote }}`, line)) },
				h.down,
			} {
				step()
				h.deploy()
				if got := h.secret("db")["value"]; got != want {
					t.Fatalf("step %d: got %q, want %q", i, got, want)
				}
				h.repeats()
			}
		})
	}
}

func TestHashFollowsItsPassword(t *testing.T) {
	t.Parallel()
	h := newHome(t)
	h.write("templates/all.yaml", `{{ $own := randAlphaNum 16 }}`+secretOf(
		`given: {{ htpasswd "me" .Values.password | quote }}`, `own: {{ $own | quote }}`, `hash: {{ htpasswd "me" $own | quote }}`))
	opens := func(key, password string) {
		t.Helper()
		if bcrypt.CompareHashAndPassword([]byte(strings.TrimPrefix(h.secret("db")[key], "me:")), []byte(password)) != nil {
			t.Errorf("%s is not the hash of %s", key, password)
		}
	}
	h.write("values.yaml", "password: one")
	h.deploy()
	first := h.objects()
	h.write("values.yaml", "password: two")
	h.setSecret("db", "own", "changed-by-hand")
	h.deploy()
	opens("given", "two")
	opens("hash", "changed-by-hand")

	// A rollback takes back the password that the values changed, and not the one that was rotated.
	h.live = manifest.SetOf(h.memory.KeepLive(first, h.live))
	opens("given", "one")
	opens("hash", h.secret("db")["own"])
	h.deploy()
	opens("given", "two")
	opens("hash", "changed-by-hand")
}

const certificates = `{{ $ca := genCA "ca" 3650 }}{{ range $name := .Values.components }}{{ $cert := genSignedCert $name nil (list $name) 90 $ca }}
{{ $live := dict }}{{ if $.Values.lookup }}{{ $live = lookup "v1" "Secret" "home" $name }}{{ end }}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }} }
data:
  ca.crt: {{ dig "data" "ca.crt" ($ca.Cert | b64enc) $live }}
  tls.crt: {{ dig "data" "tls.crt" ($cert.Cert | b64enc) $live }}
  tls.key: {{ dig "data" "tls.key" ($cert.Key | b64enc) $live }}
{{ end }}`

// trusts fails unless the first component's CA has signed the certificate of each.
func (h *home) trusts(names ...string) {
	h.Helper()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(h.secret(names[0])["ca.crt"]))
	for _, name := range names {
		pair, err := tls.X509KeyPair([]byte(h.secret(name)["tls.crt"]), []byte(h.secret(name)["tls.key"]))
		h.check(err)
		_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, DNSName: name})
		h.check(err)
	}
}

func TestCertificates(t *testing.T) {
	for _, lookup := range []bool{false, true} {
		t.Run(fmt.Sprint("lookup ", lookup), func(t *testing.T) {
			t.Parallel()
			h := newHome(t)
			h.write("templates/all.yaml", certificates)
			h.write("values.yaml", fmt.Sprintf("{lookup: %v, components: [core]}", lookup))
			h.deploy()
			core := h.secret("core")
			h.write("values.yaml", fmt.Sprintf("{lookup: %v, components: [added, core]}", lookup))
			h.deploy()
			h.trusts("core", "added")
			if !maps.Equal(h.secret("core"), core) {
				t.Error("the first certificate has changed")
			}
			if due := time.Until(h.state.Renewal); due < 59*24*time.Hour || due > 61*24*time.Hour || len(h.memory.Certificates(h.live)) != 4 {
				t.Errorf("renewal in %v of %v", due, h.memory.Certificates(h.live))
			}
			h.now = h.now.AddDate(0, 0, 61)
			h.deploy()
			h.trusts("core", "added")
			if now := h.secret("core"); now["tls.crt"] == core["tls.crt"] || now["ca.crt"] != core["ca.crt"] {
				t.Error("the certificate, and only that, is to be renewed")
			}
			h.now = h.now.AddDate(10, 0, 0)
			h.deploy()
			h.trusts("core", "added")
			if h.secret("core")["ca.crt"] == core["ca.crt"] {
				t.Error("the CA is to be renewed")
			}
		})
	}
}

func (h *home) refuses(says string) {
	h.Helper()
	_, err := h.render()
	if _, ok := errors.AsType[*replay.DoubtError](err); !ok || !strings.Contains(err.Error(), says) {
		h.Fatalf("want %q, got %v", says, err)
	}
}

func TestCAWhoseKeyHelmThrewAway(t *testing.T) {
	t.Parallel()
	h := newHome(t)
	h.write("templates/all.yaml", certificates)
	h.write("values.yaml", "components: [core]")
	h.installWithHelm()
	core := h.secret("core")
	h.deploy()
	if !maps.Equal(h.secret("core"), core) {
		t.Error("the takeover has changed the certificate")
	}
	h.write("values.yaml", "components: [added, core]")
	h.refuses("regenerate: [secret/core]")
	h.regenerate = []string{"secret/core"}
	h.deploy()
	h.trusts("core", "added")
}

func TestDoubtIsRefused(t *testing.T) {
	for name, templates := range map[string][2]string{
		"two become one": {
			secretOf(`a: {{ randAlphaNum 16 | quote }}`, `b: {{ randAlphaNum 16 | quote }}`),
			`{{ $p := randAlphaNum 16 | quote }}` + secretOf(`a: {{ $p }}`, `b: {{ $p }}`),
		},
		"labels change": {
			secretOf(`file: "a={{ randAlphaNum 16 }}\nb={{ randAlphaNum 16 }}"`), secretOf(`file: "c={{ randAlphaNum 16 }}\nd={{ randAlphaNum 16 }}"`),
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHome(t)
			h.write("templates/all.yaml", templates[0])
			h.deploy()
			h.write("templates/all.yaml", templates[1])
			h.refuses("regenerate: [secret/db]")
			h.regenerate = []string{"secret/db"}
			h.deploy()
			h.repeats()
		})
	}
}

func TestMovedItemGetsNoOtherItemsPassword(t *testing.T) {
	h := newHome(t)
	h.write("templates/all.yaml", `{apiVersion: example.com/v1, kind: Database, metadata: {name: db}, spec: {users: [
  {{ range .Values.users }}{login: {{ . }}, password: "{{ randAlphaNum 16 }}"},{{ end }}]} }`)
	h.write("values.yaml", "users: [ann, bob]")
	h.deploy()
	first := replay.FieldsOf(h.objects()[0])["spec.users[1].password"]
	h.write("values.yaml", "users: [ann, bob, cy]")
	h.deploy()
	if got := replay.FieldsOf(h.objects()[0])["spec.users[1].password"]; got != first || got == "" {
		t.Errorf("got %q, want %q", got, first)
	}
	h.write("values.yaml", "users: [bob, cy]")
	h.refuses("has moved in the list")
}

func TestInstallUpgradeAndRepeat(t *testing.T) {
	h := newHome(t)
	h.write("templates/NOTES.txt", "Welcome to {{ .Release.Name }}")
	h.write("values.yaml", `rule: "{{ now().hour > 22 }}"`)
	h.write("templates/all.yaml", secretOf(`stage: "{{ .Release.Revision }} {{ .Release.IsInstall }} {{ .Release.IsUpgrade }}"`, `rule: {{ .Values.rule | quote }}`)+
		"---\n{apiVersion: batch/v1, kind: Job, metadata: {name: 'migrate-{{ randAlphaNum 5 | lower }}'} }")
	jobs := map[string]bool{}
	for i, want := range []string{"1 true false", "2 false true", "3 false true"} {
		rendered := h.deploy()
		jobs[rendered.Changed.Objects[1].GetName()] = true
		if got := h.secret("db"); got["stage"] != want || got["rule"] != "{{ now().hour > 22 }}" || rendered.Upgrade != (i > 0) || len(jobs) != i+1 {
			t.Errorf("deploy %d gives %v and the Jobs %v", i+1, got, jobs)
		}
		if rendered.Changed.Notes != "Welcome to db" {
			t.Errorf("the notes are %q", rendered.Changed.Notes)
		}
		h.repeats()
	}
}

func TestRepeatOfAChartThatRefusesUpgrades(t *testing.T) {
	h := newHome(t)
	h.write("templates/all.yaml", `{{ if .Release.IsUpgrade }}{{ fail "give the password\nas auth.password" }}{{ end }}`+secretOf("a: b"))
	h.deploy()
	h.repeats()
	if rendered, _ := h.render(); rendered.Blocked == nil || !strings.Contains(rendered.Blocked.Error(), "as auth.password") {
		t.Errorf("got %v", rendered.Blocked)
	}
}

func TestChecksumOfALookedUpPassword(t *testing.T) {
	const template = `{{ define "secret" }}{{ $live := lookup "v1" "Secret" "home" "db" }}
apiVersion: v1
kind: Secret
metadata: {name: db}
data: {password: {{ dig "data" "password" (randAlphaNum 16 | b64enc) $live }} }
{{ end }}{{ include "secret" . }}
---
{apiVersion: v1, kind: Pod, metadata: {name: db, annotations: {checksum: "{{ include "secret" . | sha256sum }}", again: "{{ include "secret" . | sha256sum }}"} } }`
	for _, byHelm := range []bool{false, true} {
		h := newHome(t)
		h.write("templates/all.yaml", template)
		if byHelm {
			h.installWithHelm()
		} else {
			h.deploy()
		}
		first, installed := h.objects(), h.yaml()
		for _, values := range []string{"a: 1", "a: 2"} {
			h.write("values.yaml", values)
			h.deploy()
			if got := h.yaml(); got != installed {
				t.Errorf("an upgrade gives %s after %s", got, installed)
			}
		}
		h.setSecret("db", "password", "changed-by-hand")
		if got := manifest.Data(h.memory.KeepLive(first, h.live)[1])["password"]; got != "changed-by-hand" {
			t.Errorf("a rollback gives the password %q", got)
		}
		h.deploy()
		if h.objects()[0].GetAnnotations()["checksum"] == first[0].GetAnnotations()["checksum"] {
			t.Error("the checksum has not followed the password")
		}
		h.down()
		h.deploy()
		if got := h.secret("db")["password"]; got != "changed-by-hand" {
			t.Errorf("after down, the password is %q", got)
		}
	}
}

func TestLookupSeesWhatTheDeployWillWrite(t *testing.T) {
	h := newHome(t)
	h.write("templates/all.yaml", secretOf(`url: "db://{{ (lookup "v1" "Secret" "home" "login").data.password | b64dec }}@db"`))
	for _, password := range []string{"one", "two"} {
		h.pending = func(_ context.Context, key manifest.Key) (*manifest.Object, error) {
			if key.Name != "login" {
				return nil, nil
			}
			return manifest.NewSecret("home", "login", map[string]string{"password": password}), nil
		}
		h.deploy()
		if got := h.secret("db")["url"]; got != "db://"+password+"@db" {
			t.Errorf("got %s", got)
		}
		login := manifest.NewSecret("home", "login", map[string]string{"password": password})
		h.live[manifest.KeyOf(login)] = login
		h.repeats()
	}
}

func TestOrderOfKeysStaysAfterATakeover(t *testing.T) {
	const template = `{{ define "users" }}{{ keys .Values.users | join "," }}{{ end }}
apiVersion: v1
kind: Pod
metadata: {name: db, annotations: {users: "{{ include "users" . }}", checksum: "{{ include "users" . | sha256sum }}"} }
spec:
  containers:
    - name: db
      env: {{ range keys .Values.users }}
        - {name: {{ . }}, value: "{{ index $.Values.users . }}"}{{ end }}`
	h := newHome(t)
	h.write("templates/all.yaml", template)
	h.write("values.yaml", "users: {ann: 1, bob: 2, cy: 3, di: 4, ed: 5, flo: 6, gus: 7, hal: 8, ida: 9, jo: 10}")
	h.renderPlainly()
	installed := h.yaml()
	for _, edit := range []string{"one", "two"} {
		h.write("README", edit)
		h.deploy()
		if got := h.yaml(); got != installed {
			t.Errorf("got %s after %s", got, installed)
		}
	}
	h.write("values.yaml", "users: {hal: 8, ann: 1}")
	h.deploy()
	if got := h.objects()[0].GetAnnotations(); got["users"] != "ann,hal" || got["checksum"] != digest.FromString("ann,hal").Encoded() {
		t.Errorf("got %v", got)
	}
}

func TestRollbackToARollback(t *testing.T) {
	h := newHome(t)
	h.write("templates/all.yaml", secretOf(`password: {{ randAlphaNum 16 | quote }}`))
	h.deploy()
	recorded := []*manifest.Object{h.objects()[0].DeepCopy()}
	for _, password := range []string{"changed-by-hand", "changed-again"} {
		h.setSecret("db", "password", password)
		recorded, h.memory = h.memory.KeepLive(recorded, h.live), h.memory.WithRotated(h.live)
		if got := manifest.Data(recorded[0])["password"]; got != password {
			t.Errorf("got %q, want %q", got, password)
		}
	}
}

func TestRollbackToAReleaseOfTheFirstFormat(t *testing.T) {
	h := newHome(t)
	h.write("templates/all.yaml", secretOf(`password: {{ randAlphaNum 16 | quote }}`))
	h.installWithHelm()
	h.memory = replay.CopiesOf(h.objects())
	recorded := []*manifest.Object{h.objects()[0].DeepCopy()}
	h.setSecret("db", "password", "changed-by-hand")
	for _, when := range []string{"before", "after"} {
		if got := manifest.Data(h.memory.KeepLive(recorded, h.live)[0])["password"]; got != "changed-by-hand" {
			t.Errorf("%s the next deploy, a rollback gives %q", when, got)
		}
		h.deploy()
	}
}
