package tooling

import (
	"regexp"
	"slices"
	"strings"
)

// This file lists what a proposed hook may hold. A hook runs on every diff and is written into deploy.yaml,
// and any word that is not listed might publish, never end, or be a secret.

const (
	localPath = `[\pL\pN_.][\pL\pN_./@+-]*`
	version   = `v?\d+\.\d[\w.+-]*`
	release   = `(prod|production)`
)

// anyOf is a pattern for any number of the given arguments, each after a space.
func anyOf(arguments ...string) string { return `( (` + strings.Join(arguments, "|") + `))*` }

func whole(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(` + pattern + `)$`) }

// These match a program's name and its arguments, joined by spaces.
var (
	goAllowed = whole(`go build` + anyOf(`-(a|v|x|trimpath)`, `-mod[ =](vendor|readonly|mod)`, `-buildmode[ =](exe|pie)`,
		`-(o|C)[ =]`+localPath, `-(tags|installsuffix)[ =][\w,]+`) + anyOf(`\.`, localPath+`(/[\w./-]*|\.go)`))

	gradleAllowed = whole(`gradlew?` + anyOf(`:?([\w.-]+:)*(clean|test|check|`+gradleGoals+`)`, `(-x|--exclude-task) :?([\w.-]+:)*(test|check|\w+(Test|Check))`,
		`-[qis]`, `--(quiet|info|stacktrace|offline|parallel|refresh-dependencies|(no-)?(daemon|build-cache|configuration-cache))`, `--console[ =]plain`,
		`(-p|--project-dir)[ =]`+localPath, `-P`+release, `-Pversion=`+version, quarkusPackage))

	mavenAllowed = whole(`mvnw?` + anyOf(`clean|compile|test|package|verify|install|spring-boot:repackage`,
		`-(B|q|e|U|V|o|am|ntp)`, `--(batch-mode|quiet|errors|update-snapshots|show-version|offline|also-make|no-transfer-progress)`, `(-T ?|--threads[ =])[\d.]+C?`,
		`(-f|--file|-s|--settings)[ =]`+localPath, `(-pl|--projects)[ =][\w.:][\w./:,-]*`, `-P ?`+release,
		`-D(skipTests|skipITs|[\w.-]+\.skip)(=true)?`, `-Drevision=`+version, quarkusPackage))

	// -w names a workspace only for npm. Passed on to the script, it means to watch.
	npmOptions  = anyOf(`--(silent|if-present|workspaces)`, `(--prefix|-C|-w|--workspace)[ =]@?`+localPath)
	nodeOptions = anyOf(`--(silent|if-present|recursive)|-r`, `(--prefix|--cwd|--dir|-C|--filter)[ =]@?`+localPath)
	nodeScript  = ` build([:-]` + release + `)?`
	nodePassed  = anyOf(`--prod`, `(--mode|--configuration)[ =]`+release)
	nodeAllowed = whole(`npm` + npmOptions + ` run` + nodeScript + npmOptions + `( --` + nodePassed + `)?` +
		`|((yarn|pnpm)` + nodeOptions + `( run)?|bun` + nodeOptions + ` run)` + nodeScript + `( --)?` + nodePassed)

	serviceAllowed = whole(`docker[ -]compose` + anyOf(`(-f|--file)[ =]`+localPath) + ` run` + anyOf(`--rm|--no-deps|-T`) + ` \w[\w.-]*`)
)

const quarkusPackage = `-Dquarkus\.package\.(jar\.)?type=(uber|fast)-jar`

var (
	settingAllowed = whole(`(CGO_ENABLED=[01]|GOOS=linux|GOARCH=[a-z\d]{3,8}|GOARM=[567]|GOAMD64=v\d|GO111MODULE=(on|auto)|GOWORK=off|GOFLAGS=-mod=(vendor|readonly|mod)|` +
		`NODE_ENV=production|NODE_OPTIONS=--(max[-_]old[-_]space[-_]size=\d+|openssl-legacy-provider)|(CI|GENERATE_SOURCEMAP)=(true|false|1|0)?)`)
	programAllowed = whole(localPath)

	linkerAllowed = whole(anyOf(`-s|-w|-buildid=|-extldflags[ =]["']?-static["']?`))
	// A program works without its version, commit or date, so the flags that stamp them are left out.
	linkerStamp  = regexp.MustCompile(`-X[ =]?["']?[\w./-]+\.(?i:v|(app|git|build)?_?(version|commit|sha|hash|revision|branch|tag|date|time))=[^\s"']*["']?`)
	unknownStamp = whole(`(-Drevision|-Pversion)=\S*` + Unknown + `\S*`)
)

// allow removes a command's version stamps, and reports whether every other word is allowed. The program is args[at].
func (c *compiler) allow(settings, args []string, at int) ([]string, bool) {
	if slices.ContainsFunc(settings, func(s string) bool { return !settingAllowed.MatchString(s) }) || !programAllowed.MatchString(args[at]) ||
		at > 0 && !matchesWords(serviceAllowed, args[:at]) {
		return nil, false
	}
	kept := slices.Clone(args[:at+1])
	checked := []string{args[at][strings.LastIndexByte(args[at], '/')+1:]}
	for i := at + 1; i < len(args); i++ {
		flag, value, joined := strings.Cut(args[i], "=")
		switch {
		case c == golang && (flag == "-ldflags" || flag == "--ldflags"):
			if !joined && i+1 < len(args) {
				i++
				value = args[i]
			}
			value = strings.Join(strings.Fields(linkerStamp.ReplaceAllString(value, "")), " ")
			if value == "" {
				continue
			}
			if !linkerAllowed.MatchString(" " + value) {
				return nil, false
			}
			kept = append(kept, "-ldflags", value)
		case c == golang && strings.HasPrefix(flag, "-buildvcs"): // it is set below
		case !unknownStamp.MatchString(args[i]):
			kept, checked = append(kept, args[i]), append(checked, args[i])
		}
	}
	if c == golang {
		// Go would stamp the commit into the program, and so every commit would change the image.
		kept = slices.Insert(kept, goFlagsStart(kept, at), "-buildvcs=false")
	}
	return kept, matchesWords(c.allowed, checked)
}

// goFlagsStart returns the position after `go build` and its -C flag, which has to come first.
func goFlagsStart(args []string, at int) int {
	start := at + 2
	if start < len(args) && strings.HasPrefix(args[start], "-C=") {
		return start + 1
	}
	if start+1 < len(args) && args[start] == "-C" {
		return start + 2
	}
	return start
}

// matchesWords refuses a word with a space, which the pattern would take for two.
func matchesWords(pattern *regexp.Regexp, words []string) bool {
	return !strings.Contains(strings.Join(words, ""), " ") && pattern.MatchString(strings.Join(words, " "))
}
