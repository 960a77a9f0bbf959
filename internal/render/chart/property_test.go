package chart

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"helm.sh/helm/v4/pkg/chart/common"
)

// modelCall is one generated value of a model chart.
type modelCall struct {
	name, expression string
	length           int
	secret           string
	// inFile puts it on a line of a configuration file, and not under a key of its own.
	inFile bool
	// shared also uses it in a URL, a checksum and a container's arguments.
	shared bool
	// value is what is live, or "" if the next deploy is to make a new one.
	value string
}

var modelExpressions = []string{
	`randAlphaNum %d`, `randAlphaNum %d`, `randAlpha %d`, `randNumeric %d`, `randAlphaNum %d | lower`, `randAlphaNum %d | b64enc`,
	`randAlphaNum %d | sha256sum`, `randBytes %d`, `uuidv4 | replace "-" "" | trunc 20 | printf "%%[1]s" | default "%d"`,
}

type model struct {
	calls []*modelCall
	users []string
	host  string
	// unused are calls whose values the chart throws away, ahead of all others.
	unused int
}

// template with literal has each call's live value in the call's place.
func (m *model) template(literal bool) string {
	var text strings.Builder
	add := func(format string, args ...any) { fmt.Fprintf(&text, format+"\n", args...) }
	for range m.unused {
		add(`{{- $_ := randAlphaNum 16 }}`)
	}
	for _, c := range m.calls {
		if literal {
			add(`{{- $%s := %q }}`, c.name, c.value)
		} else {
			add(`{{- $%s := %s }}`, c.name, fmt.Sprintf(c.expression, c.length))
		}
	}
	for _, secret := range []string{"one", "two"} {
		add("---\napiVersion: v1\nkind: Secret\nmetadata: {name: %s}\nstringData:", secret)
		file := "  file: |\n    host = {{ .Values.host }}"
		for _, c := range m.calls {
			if c.secret == secret && c.inFile {
				file += fmt.Sprintf("\n    [%s]\n    password = {{ $%[1]s }}", c.name)
			} else if c.secret == secret {
				add(`  %s: {{ $%[1]s | quote }}`, c.name)
			}
			if c.secret != secret && c.shared {
				add(`  %s-url: "db://app:{{ $%[1]s }}@{{ .Values.host }}/app"`, c.name)
			}
		}
		add("%s", file)
	}
	users := `keys .Values.users`
	if literal {
		users += ` | sortAlpha`
	}
	add("---\napiVersion: apps/v1\nkind: Deployment\nmetadata: {name: db}\nspec:\n  template:\n    metadata:\n      annotations:")
	add(`        users: {{ %s | join "," | quote }}`, users)
	args := "    spec:\n      containers:\n        - name: db\n          args:\n            - --host={{ .Values.host }}"
	for _, c := range m.calls {
		if c.shared {
			add(`        checksum/%s: {{ print $%[1]s .Values.host | sha256sum | quote }}`, c.name)
			args += fmt.Sprintf("\n            - \"--%s={{ $%[1]s }}\"", c.name)
		}
	}
	add("%s", args)
	return text.String()
}

func (m *model) write(h *home, literal bool) {
	h.write("templates/all.yaml", m.template(literal))
	h.write("values.yaml", fmt.Sprintf("host: %s\nusers: {%s}\n", m.host, strings.Join(m.users, ", ")))
}

func (c *modelCall) live(h *home) string {
	if !c.inFile {
		return h.secret(c.secret)[c.name]
	}
	_, rest, _ := strings.Cut(h.secret(c.secret)["file"], "["+c.name+"]\npassword = ")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// edit makes one random change to the chart, its values or the cluster, and names it.
func (m *model) edit(h *home, random *rand.Rand, serial int) string {
	at := random.IntN(max(len(m.calls), 1))
	switch choice := random.IntN(11); {
	case choice < 3 || len(m.calls) == 0:
		m.calls = slices.Insert(m.calls, at, &modelCall{
			name: "v" + strconv.Itoa(serial), expression: modelExpressions[random.IntN(len(modelExpressions))], length: 16,
			secret: []string{"one", "two"}[random.IntN(2)], inFile: random.IntN(3) == 0, shared: random.IntN(2) == 0,
		})
		return "add " + m.calls[at].name
	case choice == 3:
		m.calls = slices.Delete(m.calls, at, at+1)
		return "drop"
	case choice == 4:
		random.Shuffle(len(m.calls), func(i, j int) { m.calls[i], m.calls[j] = m.calls[j], m.calls[i] })
		m.unused = random.IntN(3)
		return "reorder"
	case choice == 5 && !strings.HasPrefix(m.calls[at].expression, "uuidv4"):
		m.calls[at].length, m.calls[at].value = m.calls[at].length+3, ""
		return "lengthen " + m.calls[at].name
	case choice == 6 && len(h.live) > 0:
		c := m.calls[at]
		old, field := c.value, c.name
		c.value = fmt.Sprintf("byhand%02d%08d", serial, random.IntN(1e8))
		if c.inFile {
			field = "file"
		}
		h.setSecret(c.secret, field, strings.Replace(h.secret(c.secret)[field], old, c.value, 1))
		return "rotate " + c.name
	case choice == 7:
		h.down()
		return "down"
	case choice == 8:
		m.users = append(m.users[random.IntN(len(m.users)):], fmt.Sprintf("u%d: 1", random.IntN(1000)*100+serial))
		return "users"
	}
	m.host = "host" + strconv.Itoa(serial)
	return "host"
}

// Each deployed object equals what Helm's engine, with its own functions, gives for the same chart with the live
// values written in the place of its calls. A value changes only with its call's arguments.
func TestDeployedObjectsEqualAPlainRender(t *testing.T) {
	for seed := range uint64(propertySeeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random, h, plain := rand.New(rand.NewPCG(seed, 21)), newHome(t), newHome(t)
			m := &model{host: "db", users: []string{"bob: 1", "hal: 1"}}
			seen := map[string]bool{}
			var edits []string
			for serial := range 16 {
				edits = append(edits, m.edit(h, random, serial))
				m.write(h, false)
				if serial == 4 && seed%3 == 0 && len(h.live) > 0 && !strings.HasPrefix(edits[4], "rotate") { // Helm has installed all this
					h.deploy()
					h.state, h.memory, h.helmRevision = State{}, newHome(t).memory, 1
					edits = append(edits, "takeover")
				}
				t.Log(edits[len(edits)-1])
				h.deploy()
				for _, c := range m.calls {
					live := c.live(h)
					if c.value != "" && live != c.value || c.value == "" && (live == "" || seen[live]) {
						t.Fatalf("after %q, %+v is %q in\n%s", edits, *c, live, h.state.Output)
					}
					c.value, seen[live] = live, true
				}
				m.write(plain, true)
				plain.renderPlainly()
				if h.yaml() != plain.yaml() {
					t.Fatalf("after %q, the output is\n%s\nand a plain render gives\n%v", edits, h.state.Output, plain.yaml())
				}
				h.repeats()
			}
		})
	}
}

const propertySeeds = 14

// renderPlainly applies what the engine gives with none of its functions replaced.
func (h *home) renderPlainly() {
	release := h.open()
	c, err := compile(release.Request, release.files, nil)
	h.check(err)
	out, err := c.render(h.Context(), "db", stage{revision: 1}, common.DefaultCapabilities, nil)
	h.check(err)
	h.apply(out)
}
