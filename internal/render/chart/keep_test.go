package chart

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/render/replay"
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
		"headed":  `{{ if eq . (first $.Values.users) }}# logins\n{{ end }}{{ randAlphaNum 12 }}\n`,
		"encoded": `{{ printf "%s:%s" . (randAlphaNum 12) | b64enc }}\n`,
	} {
		for _, users := range []string{"al, ann, bob, cyd", "bob, cyd", "cyd", "bob, ann, cyd", "al, ann, bob"} {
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
				h.regenerate = []string{"secret/db"}
				h.deploy()
				h.regenerate = nil
				h.write("README", "edit")
				h.deploy()
			})
		}
	}
}

func TestChangedArgumentDoesNotHideAChangedList(t *testing.T) {
	h := newHome(t)
	h.write("templates/all.yaml", secretOf(`file: "{{ range .Values.lengths }}{{ randAlphaNum (int .) }}\n{{ end }}"`))
	h.write("values.yaml", "lengths: {ann: 12, bob: 12, cyd: 12}")
	h.deploy()
	before := strings.Fields(h.secret("db")["file"])
	for _, lengths := range []string{"al: 20, ann: 12, bob: 12, cyd: 12", "bob: 20, cyd: 12", "al: 20, ann: 12, bob: 12"} {
		h.write("values.yaml", "lengths: {"+lengths+"}")
		h.refuses("that list has changed")
	}
	h.write("values.yaml", "lengths: {ann: 12, bob: 20, cyd: 12}")
	h.deploy()
	if after := strings.Fields(h.secret("db")["file"]); after[0] != before[0] || len(after[1]) != 20 || after[2] != before[2] {
		t.Errorf("got %q after %q", after, before)
	}
}

func TestRenamedValueIsRefused(t *testing.T) {
	const (
		password = `password: "{{ randAlphaNum 16 }}"`
		lookedUp = `password: {{ lookup "v1" "Secret" "home" "db" | dig "data" "password" (randAlphaNum 16 | b64enc) | b64dec | quote }}`
		renamed  = `pass: "{{ randAlphaNum 16 }}"`
	)
	for name, test := range map[string]struct{ before, after, object string }{
		"key":           {secretOf(password), secretOf(renamed), "secret/db"},
		"Secret":        {secretOf(password), strings.Replace(secretOf(password), "db", "auth", 1), "secret/auth"},
		"looked up":     {secretOf(lookedUp), strings.ReplaceAll(secretOf(lookedUp), "db", "auth"), "secret/auth"},
		"into a file":   {secretOf(password), secretOf(`file: "password={{ randAlphaNum 16 }}"`), "secret/db"},
		"out of a file": {secretOf(`file: "a=b\npassword={{ randAlphaNum 16 }}"`), secretOf(`file: a=b`, password), "secret/db"},
	} {
		for when, step := range map[string]func(*home){
			"at once":          func(*home) {},
			"after down":       (*home).down,
			"after an upgrade": func(h *home) { h.write("README", "edit"); h.deploy() },
		} {
			t.Run(name+" "+when, func(t *testing.T) {
				h := newHome(t)
				h.write("templates/all.yaml", test.before)
				h.deploy()
				step(h)
				h.write("templates/all.yaml", test.after)
				h.refuses("regenerate: [" + test.object + "]")
				h.regenerate = []string{test.object}
				h.deploy()
				h.repeats()
			})
		}
	}
	t.Run("at a takeover, until the value is copied", func(t *testing.T) {
		h := newHome(t)
		h.write("templates/all.yaml", secretOf(password))
		h.installWithHelm()
		want := h.secret("db")["password"]
		h.write("templates/all.yaml", secretOf(renamed))
		h.refuses("the chart drops secret/db data.password")
		h.setSecret("db", "pass", want)
		h.deploy()
		if got := h.secret("db")["pass"]; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestNewValueThatIsNoRenameIsAllowed(t *testing.T) {
	const a, b = `a: "{{ randAlphaNum 16 }}"`, `b: "{{ randAlphaNum 16 }}"`
	byRevision := strings.Replace(secretOf(a), "db", `"db-{{ .Release.Revision }}"`, 1)
	const pod = `{apiVersion: v1, kind: Service, metadata: {name: %s, annotations: {roll: "{{ randAlphaNum 5 }}"} } }`
	for name, versions := range map[string][]string{
		"another function":       {secretOf(a), secretOf(`b: "{{ uuidv4 }}"`)},
		"dropped earlier":        {secretOf(a), secretOf("c: d"), secretOf(b)},
		"given by the values":    {secretOf(a), secretOf("a: given", b)},
		"changed arguments":      {secretOf(`a: "x={{ randAlphaNum 16 }}"`), secretOf(`a: "x={{ randAlphaNum 20 }}"`, b)},
		"still in another field": {`{{ $p := randAlphaNum 16 }}` + secretOf(`a: "{{ $p }}"`, `c: "x={{ $p }}"`), secretOf(a, b)},
		"named by the revision":  {byRevision, byRevision, byRevision},
		"annotation":             {fmt.Sprintf(pod, "one"), fmt.Sprintf(pod, "two")},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHome(t)
			for _, version := range versions {
				h.write("templates/all.yaml", version)
				h.deploy()
			}
		})
	}
}

func TestRollbackKeepsARotatedValueAfterTheMemoryWasLost(t *testing.T) {
	h := newHome(t)
	h.write("templates/all.yaml", `{{ $p := randAlphaNum 16 }}`+secretOf(`password: "{{ $p }}"`, `url: "db://me:{{ $p }}@{{ .Values.host }}"`))
	h.write("values.yaml", "host: one")
	h.deploy()
	first := []*manifest.Object{h.objects()[0].DeepCopy()}
	h.setSecret("db", "password", "changed-by-hand")
	h.memory = replay.Memory{}
	h.write("values.yaml", "host: two")
	h.deploy()
	h.rollBack(first)
	if got := h.secret("db"); got["password"] != "changed-by-hand" || got["url"] != "db://me:changed-by-hand@one" {
		t.Errorf("got %q", got)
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

func TestValueThatIsDrawnCharacterByCharacterStays(t *testing.T) {
	const hex = `{{ range until 24 }}{{ mod (randNumeric 4 | atoi) 16 | printf "%x" }}{{ end }}`
	const lookedUp = `{{ with lookup "v1" "Secret" "home" "db" }}{{ b64dec .data.key }}{{ else }}` + hex + `{{ end }}`
	for name, test := range map[string]struct {
		value  string
		byHelm bool
	}{
		"digits":            {hex, false},
		"numbers in a file": {`a=b\nkey={{ range until 24 }}{{ randInt 0 16 | printf "%x" }}{{ end }}\nc=d`, false},
		"looked up":         {lookedUp, false},
		"taken over":        {lookedUp, true},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHome(t)
			h.write("templates/all.yaml", secretOf(`key: "`+test.value+`"`))
			if test.byHelm {
				h.installWithHelm()
			} else {
				h.deploy()
			}
			want := h.secret("db")["key"]
			for i, step := range []func(){func() { h.write("README", "edit") }, h.down} {
				step()
				h.deploy()
				if got := h.secret("db")["key"]; got != want {
					t.Fatalf("step %d: got %q, want %q", i, got, want)
				}
			}
		})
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
