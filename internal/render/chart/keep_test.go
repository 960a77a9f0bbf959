package chart

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// rollBack applies an earlier release's objects as a rollback does.
func (h *home) rollBack(recorded []*manifest.Object) {
	h.live, h.memory = manifest.SetOf(h.memory.KeepLive(recorded, h.live)), h.memory.WithRotated(h.live)
}

func TestEachUserInAFileKeepsItsPassword(t *testing.T) {
	const list = `{{ $users := list }}{{ range .Values.users }}` +
		`{{ $users = append $users (dict "password" (randAlphaNum 12) "role" "app" "user" .) }}{{ end }}`
	const passwordFirst = `(?s)password\W+(?P<password>\w{12}).*?user\W+(?P<user>\w+)`
	for name, format := range map[string]struct{ file, entry string }{
		"YAML":        {`{{ dict "users" $users | toYaml | quote }}`, passwordFirst},
		"JSON":        {`{{ dict "users" $users | toJson | quote }}`, passwordFirst},
		"pretty JSON": {`{{ toPrettyJson $users | quote }}`, passwordFirst},
		"TOML":        {`{{ dict "users" $users | toToml | quote }}`, passwordFirst},
		"lines":       {`"{{ range $users }}{{ .user }}:{{ .password }}\n{{ end }}"`, `(?P<user>\w+):(?P<password>\w{12})`},
		"numbered": {
			`"{{ range $i, $_ := $users }}- password: {{ .password }}\n  id: {{ $i }}\n  user: {{ .user }}\n{{ end }}"`, passwordFirst,
		},
		"XML": {
			`"{{ range $users }}<a>\n <password>{{ .password }}</password>\n <user>{{ .user }}</user>\n</a>\n{{ end }}"`, passwordFirst,
		},
		"blocks": {`"{{ range $users }}login {\n  password = {{ .password }}\n  user = {{ .user }}\n}\n{{ end }}"`, passwordFirst},
		"YAML by name": {
			`"{{ range $users }}{{ .user }}:\n  - password: {{ .password }}\n{{ end }}"`, `(?P<user>\w+):\n.*: (?P<password>\w{12})`,
		},
	} {
		for _, byHelm := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " by Helm ", byHelm), func(t *testing.T) {
				h, entry := newHome(t), regexp.MustCompile(format.entry)
				h.write("templates/all.yaml", list+secretOf("file: "+format.file))
				passwords, owners := map[string]string{}, map[string]string{}
				check := func(users string) {
					t.Helper()
					file := h.secret("db")["file"]
					entries := entry.FindAllStringSubmatch(file, -1)
					if len(entries) != len(strings.Split(users, ",")) {
						t.Fatalf("%s give\n%s", users, file)
					}
					for _, found := range entries {
						user, password := found[entry.SubexpIndex("user")], found[entry.SubexpIndex("password")]
						if passwords[user] == "" && owners[password] == "" {
							passwords[user], owners[password] = password, user
						}
						if passwords[user] != password {
							t.Fatalf("after %v, %s give\n%s", passwords, users, file)
						}
					}
				}
				var second []*manifest.Object
				for i, users := range []string{"ann, bob", "al, ann, bob", "al, bob, cy, ann", "cy, bob", "bob"} {
					h.write("values.yaml", "users: ["+users+"]")
					if i == 0 && byHelm {
						h.installWithHelm()
					} else {
						h.deploy()
					}
					check(users)
					if i == 1 {
						second = h.objects()
					}
				}
				h.rollBack(second)
				check("al, ann, bob")
			})
		}
	}
}

func TestChangedListOfValuesWithNoNamesIsRefused(t *testing.T) {
	for name, entry := range map[string]string{
		"bare":    `{{ randAlphaNum 12 }}\n`,
		"commas":  `{{ randAlphaNum 12 }},`,
		"encoded": `{{ printf "%s:%s" . (randAlphaNum 12) | b64enc }}\n`,
	} {
		for _, users := range []string{"al, ann, bob, cyd", "bob, cyd"} {
			t.Run(name+" "+users, func(t *testing.T) {
				h := newHome(t)
				h.write("templates/all.yaml", secretOf(`file: "{{ range .Values.users }}`+entry+`{{ end }}"`))
				h.write("values.yaml", "users: [ann, bob, cyd]")
				h.deploy()
				before := h.secret("db")["file"]
				h.write("values.yaml", "users: [ann, bob, cyd]\nother: edit")
				h.deploy()
				if after := h.secret("db")["file"]; after != before {
					t.Fatalf("an edit of another value turned %q into %q", before, after)
				}
				h.write("values.yaml", "users: ["+users+"]")
				h.refuses("regenerate: [secret/db]")
			})
		}
	}
}

func TestReorderedEncodedEntriesAreRefused(t *testing.T) {
	h := newHome(t)
	const entries = `{{ range .Values.users }}{{ printf "%s:%s" . (randAlphaNum 12) | b64enc }}\n{{ end }}`
	h.write("templates/all.yaml", secretOf(`file: "# logins\n`+entries+`"`))
	h.write("values.yaml", "users: [ann, bob]")
	h.deploy()
	h.repeats()
	h.write("values.yaml", "users: [bob, ann]")
	h.refuses("regenerate: [secret/db]")
}

func TestChangedRangeGivesANewNumber(t *testing.T) {
	h := newHome(t)
	for _, millions := range []string{"2", "3"} {
		h.write("templates/all.yaml", secretOf(fmt.Sprintf(`id: "{{ randInt %s000000 %[1]s999999 }}"`, millions)))
		h.deploy()
		if got := h.secret("db")["id"]; !strings.HasPrefix(got, millions) {
			t.Errorf("got %s, want %s million and more", got, millions)
		}
	}
}

func TestNumberWithFewOutcomesStays(t *testing.T) {
	h := newHome(t)
	h.write("templates/all.yaml", secretOf(`shard: "{{ mod (randInt 0 1000) 2 }}"`))
	h.deploy()
	want := h.secret("db")["shard"]
	for i := range 12 {
		h.write("values.yaml", fmt.Sprint("edit: ", i))
		h.deploy()
		if got := h.secret("db")["shard"]; got != want {
			t.Fatalf("upgrade %d gives %s after %s", i, got, want)
		}
	}
}

func TestTakeoverOfTwoPartsOfOneValueIsRefused(t *testing.T) {
	h := newHome(t)
	h.write("templates/all.yaml", `{{ $p := randAlphaNum 20 }}`+secretOf(`a: "{{ trunc 10 $p }}"`, `b: "{{ trunc -10 $p }}"`))
	h.installWithHelm()
	h.refuses("regenerate: [secret/db]")
}

func TestRollbackKeepsWhatDerivesFromARotatedValue(t *testing.T) {
	h := newHome(t)
	h.write("templates/all.yaml", `{{ $p := randAlphaNum 16 }}`+secretOf(`password: "{{ $p }}"`,
		`file: "host={{ .Values.host }}\nsum={{ sha256sum $p }}"`, `auth: "{{ print "me:" $p | b64enc }}"`))
	h.write("values.yaml", "host: one")
	h.deploy()
	first := h.objects()
	for _, password := range []string{"changed-by-hand", "changed-again"} {
		h.live = manifest.SetOf([]*manifest.Object{h.objects()[0].DeepCopy()})
		h.setSecret("db", "password", password)
		h.write("values.yaml", "host: two")
		h.deploy()
		auth := h.secret("db")["auth"]
		h.rollBack(first)
		got := h.secret("db")
		if got["password"] != password || got["auth"] != auth || got["file"] != "host=one\nsum="+digest.FromString(password).Encoded() {
			t.Errorf("got %q", got)
		}
	}
}

func TestChangedArgumentCountsAfterARollback(t *testing.T) {
	h := newHome(t)
	h.write("templates/all.yaml", secretOf(`password: "{{ randAlphaNum 16 }}"`))
	h.deploy()
	first := []*manifest.Object{h.objects()[0].DeepCopy()}
	h.setSecret("db", "password", "changed-by-hand")
	h.rollBack(first)
	h.deploy()
	h.write("templates/all.yaml", secretOf(`password: "{{ randAlphaNum 32 }}"`))
	h.deploy()
	if got := h.secret("db")["password"]; len(got) != 32 {
		t.Errorf("got %q", got)
	}
}

func TestDeletedSecretComesBackForAChartThatInsistsOnIt(t *testing.T) {
	h := newHome(t)
	h.write("templates/all.yaml", `{{ $live := lookup "v1" "Secret" "home" "db" }}
{{ if and .Release.IsUpgrade (not $live) }}{{ fail "give the current password" }}{{ end }}`+
		secretOf(`password: {{ dig "data" "password" (randAlphaNum 16 | b64enc) $live | b64dec | quote }}`))
	h.deploy()
	want := h.secret("db")["password"]
	for _, values := range []string{"", "edited: true"} {
		h.live = manifest.Set{}
		h.write("values.yaml", values)
		h.deploy()
		if got := h.secret("db")["password"]; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		h.repeats()
	}
}
