package rollout

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// deleteCommand is the advice to delete a pod, with the data that would go with it.
func deleteCommand(pod *corev1.Pod) string {
	command := "`kubectl delete pod -n " + pod.Namespace + " " + pod.Name + "`"
	if slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.EmptyDir != nil || v.Ephemeral != nil }) {
		command += ", which discards the data in its emptyDir and ephemeral volumes"
	}
	return command
}

var shipitCommand = regexp.MustCompile("`shipit [^`]+`")

// addressed gives the commands in a piece of advice the flags that choose this deploy's cluster and
// environment. Without them, a user who follows the advice could act on another one.
func (o Options) addressed(advice string) string {
	if o.Kubectl != "" {
		advice = strings.ReplaceAll(advice, "`kubectl ", "`"+o.Kubectl+" ")
	}
	if o.Command == nil {
		return advice
	}
	return shipitCommand.ReplaceAllStringFunc(advice, func(command string) string {
		return "`" + o.Command(strings.TrimPrefix(strings.Trim(command, "`"), "shipit ")) + "`"
	})
}
