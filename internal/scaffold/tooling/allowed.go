package tooling

import (
	"regexp"
	"strings"
)

// This file lists what a proposed hook may hold. A hook runs on every diff and is written into deploy.yaml,
// and any word that is not listed might publish, never end, or be a secret.

const localPath = `[\pL\pN_.][\pL\pN_./@+-]*`

// These match a program and its arguments, joined by spaces.
var (
	goAllowed = whole(`(` + localPath + `/)?go build` + anyOf(
		`-(a|v|x|trimpath)`, `-mod[ =](vendor|readonly|mod)`, `-buildmode[ =](exe|pie)`,
		`-o[ =]`+localPath, `-(tags|installsuffix)[ =][\w,]+`,
	) + anyOf(`\.`, localPath+`(/[\w./-]*|\.go)`))

	mavenAllowed = whole(`(` + composeRun + ` )?(\./|` + localPath + `/)?mvnw?` + anyOf(
		`clean|compile|test|package|verify|install|spring-boot:repackage`, `-(B|q|e|U|V|o|am|ntp)`,
		`--(batch-mode|quiet|errors|update-snapshots|show-version|offline|also-make|no-transfer-progress)`,
		`(-T ?|--threads[ =])[\d.]+C?`, `(-f|--file|-s|--settings)[ =]`+localPath,
		`(-pl|--projects)[ =][\w.:][\w./:,-]*`, `-P ?(prod|production)`, `-Drevision=v?\d+\.\d[\w.+-]*`,
		`-D(skipTests|skipITs|[\w.-]+\.skip)(=true)?`, `-Dquarkus\.package\.(jar\.)?type=(uber|fast)-jar`,
	))
	composeRun = `docker[ -]compose` + anyOf(`(-f|--file)[ =]`+localPath) +
		` run` + anyOf(`--rm|--no-deps|-T`) + ` \w[\w.-]*`
)

var (
	settingsAllowed = whole(anyOf(
		`CGO_ENABLED=[01]|GOOS=linux|GOARCH=[a-z\d]{3,8}|GOARM=[567]|GOAMD64=v\d`,
		`GO111MODULE=(on|auto)|GOWORK=off|GOFLAGS=-mod=(vendor|readonly|mod)|CI=(true|false|1|0)?`,
	))
	linkerAllowed = whole(anyOf(`-s|-w|-buildid=|-extldflags[ =]["']?-static["']?`))
	// A program works without its version, commit or date, so the flags that stamp them are left out.
	linkerStamp = Pattern(`-X[ =]?["']?[\w./-]+\.` +
		`(?i:v|(app|git|build)?_?(version|commit|sha|hash|revision|branch|tag|date|time))=[^\s"']*["']?`)
)

// anyOf is a pattern for any number of the given arguments, each after a space.
func anyOf(arguments ...string) string { return `( (` + strings.Join(arguments, "|") + `))*` }

func whole(pattern string) func() *regexp.Regexp { return Pattern(`^(` + pattern + `)$`) }

// matchesWords refuses a word with a space, which the pattern would take for two.
func matchesWords(pattern *regexp.Regexp, words []string) bool {
	return !strings.Contains(strings.Join(words, ""), " ") && pattern.MatchString(strings.Join(words, " "))
}
