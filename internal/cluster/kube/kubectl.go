package kube

import "strings"

// Kubectl spells out a kubectl command for advice. It has the flags that select this cluster, unless kubectl would
// choose it anyway: without them, an advised deletion would hit the object of that name in another cluster. The
// namespace may be empty.
func (c *Cluster) Kubectl(namespace, words string) string {
	command := "kubectl"
	if c.rules != nil && c.rules.ExplicitPath != "" {
		command += " --kubeconfig " + quoted(c.rules.ExplicitPath)
	}
	if c.Context != c.kubeconfig.CurrentContext {
		command += " --context " + quoted(c.Context)
	}
	if namespace != "" {
		command += " -n " + namespace
	}
	return command + " " + words
}

// Addressed adds those flags to the kubectl commands in advice that was written with no cluster at hand.
func (c *Cluster) Addressed(advice string) string {
	return strings.ReplaceAll(advice, "kubectl ", c.Kubectl("", ""))
}

// quoted makes a word safe to paste into a shell.
func quoted(word string) string {
	if shellWord(word) == word {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
