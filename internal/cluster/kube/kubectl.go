package kube

import (
	"regexp"
	"strings"
)

// KubectlPrefix is kubectl with the flags that select this cluster, unless kubectl would choose it anyway. Without
// those flags, an advised deletion would hit the object of the same name in another cluster.
func (c *Cluster) KubectlPrefix() string {
	if c.gateway != nil {
		return c.gateway.kubectl()
	}
	command := "kubectl"
	if c.rules != nil && c.rules.ExplicitPath != "" {
		command += " --kubeconfig " + ShellWord(c.rules.ExplicitPath)
	}
	if c.Context != c.kubeconfig.CurrentContext {
		command += " --context " + ShellWord(c.Context)
	}
	return command
}

// Kubectl spells out a command for advice. The namespace may be empty.
func (c *Cluster) Kubectl(namespace, words string) string {
	if namespace != "" {
		words = "-n " + namespace + " " + words
	}
	return c.KubectlPrefix() + " " + words
}

// Addressed gives that prefix to the kubectl commands in advice that was written with no cluster at hand.
func (c *Cluster) Addressed(advice string) string {
	return strings.ReplaceAll(advice, "kubectl ", c.KubectlPrefix()+" ")
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// ShellWord quotes a word of an advised command, if a shell needs that.
func ShellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
