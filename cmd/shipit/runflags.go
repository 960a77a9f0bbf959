package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/target"
)

// environmentFlag matches -e as the flag parser reads it: -e NAME, -eNAME, -e=NAME, also after -v, and
// --env NAME and --env=NAME. The name is in one of the two groups, unless it is the next argument.
var environmentFlag = regexp.MustCompile(`^(?:--env(?:=(.+))?|-v*e(?:=?(.+))?)$`)

// checkTaskArguments refuses an -e after the task's name that names an environment. The task would
// otherwise run in another environment than the user probably means.
func checkTaskArguments(opts target.Options, task string, args, environments []string) error {
	for i, arg := range args {
		if arg == "--" {
			break
		}
		match := environmentFlag.FindStringSubmatch(arg)
		if match == nil {
			continue
		}
		name, end := match[1]+match[2], i+1
		if name == "" && end < len(args) {
			name, end = args[end], end+1
		}
		if !slices.Contains(environments, name) {
			continue
		}
		inEnvironment := opts
		inEnvironment.Environment = name
		return target.Usage(fmt.Errorf("it is unclear whether `%s` is meant for shipit or for the task %s, so nothing was run\n"+
			"  to run the task in %s: %s %s\n  to pass it to the task: %s %s",
			strings.Join(args[i:end], " "), task,
			name, inEnvironment.Command("run"), shellWords(slices.Concat([]string{task}, args[:i], args[end:])),
			opts.Command("run"), shellWords(slices.Concat([]string{task, "--"}, args))))
	}
	return nil
}

func shellWords(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = kube.ShellWord(word)
	}
	return strings.Join(quoted, " ")
}
