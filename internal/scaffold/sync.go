package scaffold

import (
	"cmp"
	"encoding/json"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/shipit-k8s/shipit/internal/scaffold/tooling"
)

// readsAgain matches the commands of the programs that see a changed file by themselves.
var readsAgain = tooling.Pattern(strings.Join([]string{
	// A server counts only at the start, since a script before it may make the files that it serves.
	`^(\S*sh -c )?(exec |npx )?(\S*/)?(busybox )?` +
		`(nginx|httpd|apache2|apachectl|caddy|lighttpd|php-fpm|php -S|http-server|python3? -m http\.server)`,
	`--reload\b|--watch\b|--hot\b`,
	`\b(nodemon|ts-node-dev|tsx watch|react-scripts start|ng serve|vue-cli-service serve|webpack[ -](dev-server|serve))\b`,
	`\b(next|nuxt|astro|vite|fastapi) dev\b|(^|[ /])(vite|next)( +-|\s*$)`,
	`\bflask\b.*--debug\b|\bmanage\.py runserver\b|^air\b|\bdotnet watch\b`,
}, "|"))

const settings = `caddyfile|\.(conf|ini|template|sh)$`

var (
	noReload      = tooling.Pattern(`--no-?reload\b`)
	packageScript = tooling.Pattern(`\b(?:npm|yarn|pnpm|bun) +(?:run +)?([\w:-]+)(?: +-- )?`)
	// setupFile and setupFolder match what prepares or configures a program, and so is not its content.
	setupFile = tooling.Pattern(`(?i)package([^/]*\.json|\*)$|lock[^/]*$|requirements|pyproject|pipfile|gemfile|composer\.|` +
		`go\.(mod|sum|\*)$|\.[^/]*rc$|` + settings)
	settingsFile = tooling.Pattern(`(?i)` + settings)
	setupFolder  = tooling.Pattern(`/(etc|conf|conf\.d|config|certs?|ssl|docker-entrypoint[^/]*)(/|$)`)
)

// proposeSync gives `true` to an image whose saved files need only be copied, and `restart`, which suits any program,
// to the others. A sync reaches no base image, Job, bare Pod or init container, so a save has to deploy those.
func (p *project) proposeSync() {
	var copied, restarted []string
	for _, i := range without(p.images, p.unpaired()) {
		b := i.build
		if i.runsOnce && len(i.programs) == 0 || !slices.ContainsFunc(p.environments, func(e *environment) bool { return e.uses(i) }) ||
			b == nil && len(i.artifact.Inputs) == 0 {
			continue
		}
		i.sync = &syncEntry{Restart: true}
		if i.artifact != nil {
			i.sync.Run = i.artifact.SyncRun
		}
		if b != nil {
			s := p.stageOf(b)
			reads := i.sync.Run != "" || len(i.programs) > 0 && !slices.ContainsFunc(i.programs, func(container program) bool {
				command := b.throughScripts(s.runs(container))
				return !readsAgain().MatchString(command) || noReload().MatchString(command)
			})
			if reads && s.buildsContent {
				i.sync.reason = "a build step comes between a save and the files that the program reads"
			} else if reads && s.copiesSettings {
				i.sync.reason = "the program reads its configuration only when it starts"
			} else if reads && s.copiesContent {
				i.sync.Restart, copied = false, appendNew(copied, i.name)
				continue
			}
		}
		restarted = appendNew(restarted, i.name)
	}
	if len(copied) > 0 {
		p.guess("`shipit dev` copies saved files into these, which serve or reload them: %s", strings.Join(copied, ", "))
	}
	if len(restarted) > 0 {
		p.guess("`shipit dev` updates these in place, and starts them again: %s", strings.Join(restarted, ", "))
	}
}

// syncEntry is an image's `sync`.
type syncEntry struct {
	Restart bool   `yaml:",omitempty"`
	Run     string `yaml:",omitempty"`
	reason  string // why it restarts a program that seems to need no restart
}

// MarshalYAML gives one word where that says it all.
func (s *syncEntry) MarshalYAML() (any, error) {
	type mapping syncEntry // without this method
	switch {
	case s.Run != "":
		return mapping(*s), nil
	case s.Restart:
		return &yaml.Node{Kind: yaml.ScalarNode, Value: "restart", LineComment: s.reason}, nil
	}
	return true, nil
}

// runs returns the command of a container. If only the base image has one, the image's name stands for it.
func (s *stage) runs(container program) string {
	own := s.program
	if container.entrypoint != "" {
		own = container
	}
	own.arguments = cmp.Or(container.arguments, own.arguments)
	base := strings.Replace(path.Base(s.base), "php", "php-fpm", 1) // or Apache, since plain php would end at once
	return cmp.Or(strings.TrimSpace(own.entrypoint+" "+own.arguments), base)
}

// throughScripts puts the scripts of the package.json that a build copies in the place of the commands that run them.
func (b *build) throughScripts(command string) string {
	var files []string
	for _, source := range b.inputs().sources {
		if source == wholeContext || strings.HasPrefix(path.Base(source), "package") {
			source = path.Dir(source)
		}
		files = appendNew(files, filter([]string{filepath.Join(b.Context, source, "package.json")}, exists)...)
	}
	if len(files) != 1 {
		return command
	}
	var file struct{ Scripts map[string]string }
	_ = json.Unmarshal([]byte(tooling.ReadText(files[0])), &file) // a faulty file has no scripts
	// Each script is put in once, so that a cycle ends.
	for {
		match := packageScript().FindStringSubmatch(command)
		if match == nil || file.Scripts[match[1]] == "" {
			return command
		}
		command = strings.Replace(command, match[0], file.Scripts[match[1]]+" ", 1)
		delete(file.Scripts, match[1])
	}
}
