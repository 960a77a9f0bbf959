package scaffold

import (
	"cmp"
	"encoding/json"
	"path/filepath"
	"slices"

	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

var (
	reloader = tooling.Pattern(`--reload\b|--watch\b|--hot\b|\bnodemon\b|\bts-node-dev\b|\btsx watch\b|` +
		`\b(next|nuxt|astro|fastapi|vite) dev\b|\bvite( +--|\s*$)|\breact-scripts start\b|\bng serve\b|` +
		`\bflask\b.*--debug\b|\bmanage\.py runserver\b|^air\b|\bdotnet watch\b`)
	packageScript = tooling.Pattern(`\b(?:npm|yarn|pnpm|bun) +(?:run +)?([\w:-]+)`)
)

// proposeSync turns on sync where Skaffold or Tilt does it, or where every workload of an image reloads its files.
func (p *project) proposeSync() {
	for _, i := range p.built() {
		b := i.build
		if i.artifact != nil {
			continue // Skaffold has said which images are synced
		}
		if b.Sync {
			p.guess("`shipit dev` syncs the files of %s, as %s does", i.name, p.relative(b.File))
		} else if len(i.commands) > 0 && !slices.ContainsFunc(i.commands, func(command string) bool {
			return !b.reloads(cmp.Or(command, b.stage().command))
		}) {
			b.Sync = true
			p.guess("`shipit dev` syncs the files of %s, since its server reloads them", i.name)
		}
	}
}

var noReload = tooling.Pattern(`--no-?reload\b`)

func (b *build) reloads(command string) bool {
	if match := packageScript().FindStringSubmatch(command); match != nil {
		var file struct{ Scripts map[string]string }
		text := tooling.ReadText(filepath.Join(b.Context, "package.json"))
		_ = json.Unmarshal([]byte(text), &file) // a faulty file has no scripts
		command = cmp.Or(file.Scripts[match[1]], command)
	}
	return reloader().MatchString(command) && !noReload().MatchString(command)
}
