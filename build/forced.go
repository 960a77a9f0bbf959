package build

import (
	"go/version"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// withoutForcedRebuild returns a step's arguments with no -a in its calls of `go build`. That flag makes Go pass over
// its cache, and changes no byte of the program. Before Go 1.10 it could, so the step's version must be known.
func withoutForcedRebuild(v *vertex) []string {
	args := slices.Clone(v.meta().GetArgs())
	if version.Compare("go"+v.getenv("GOLANG_VERSION"), "go1.10") < 0 {
		return args
	}
	if at := forcingFlag(args); at >= 0 {
		return slices.Delete(args, at, at+1)
	}
	last := len(args) - 1
	if last < 2 || args[last-1] != "-c" || !strings.HasSuffix(args[0], "sh") {
		return args
	}
	script, err := syntax.NewParser().Parse(strings.NewReader(args[last]), "")
	if err != nil {
		return args // the shell reports it
	}
	syntax.Walk(script, func(node syntax.Node) bool {
		call, isCall := node.(*syntax.CallExpr)
		if !isCall {
			return true
		}
		var words []string
		for _, word := range call.Args {
			words = append(words, word.Lit())
		}
		if at := forcingFlag(words); at >= 0 { // blanks keep the offsets of the later words
			start, end := int(call.Args[at].Pos().Offset()), int(call.Args[at].End().Offset())
			args[last] = args[last][:start] + strings.Repeat(" ", end-start) + args[last][end:]
		}
		return true
	})
	return args
}

// forcingFlag returns the position of -a in a call of `go build`, or -1. A word that the shell computes is "".
func forcingFlag(words []string) int {
	at := slices.Index(words, "-a")
	if at < 2 || words[0] != "go" || words[1] != "build" || strings.HasSuffix(words[at-1], "flags") {
		return -1
	}
	return at
}
