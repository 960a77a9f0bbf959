package hook

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/podstream"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/plan"
)

const (
	role             = "hook"
	defaultContainer = podstream.DefaultContainer
)

// source finds the workload that a hook names.
func (p *Pods) source(from string) (*manifest.Object, error) {
	var names []string
	for key := range p.Wanted {
		if key.RunsPods() {
			names = append(names, key.String())
		}
	}
	slices.Sort(names)
	switch found := plan.HookSources(from, p.Wanted); len(found) {
	case 0:
		return nil, fmt.Errorf("deploy.yaml has `from: %s`, but the manifests have no such workload\n  they have: %s", from, strings.Join(names, ", "))
	case 1:
		return found[0], nil
	}
	return nil, fmt.Errorf("deploy.yaml has `from: %s`, but several namespaces have a workload of that name\n  give one of them another name", from)
}

// podFor makes a hook's pod, and the copies through which it sees configuration that is not applied yet.
func (p *Pods) podFor(name string, hook config.Hook) (*corev1.Pod, []*manifest.Object, error) {
	workload, err := p.source(hook.From)
	if err != nil {
		return nil, nil, err
	}
	template := manifest.Template(workload)
	container, err := podstream.ChooseContainer(template.Spec.Containers, template.Annotations, hook.Container)
	if err != nil {
		return nil, nil, fmt.Errorf("deploy.yaml has `container: %s`, but %s %w", hook.Container, hook.From, err)
	}
	mountClaims(template, replicaClaims(workload, hook))
	pod := oneOffPod(template, container.Name)
	pod.Namespace, pod.Labels = workload.GetNamespace(), p.Client.Owner.RoleLabels(role)
	setCommand(&pod.Spec.Containers[0], hook, p.Vars)
	pod.Spec.ActiveDeadlineSeconds = ptr.To(int64(hook.Timeout.Seconds()) + 1) // This ends the pod even if shipit is killed.

	copies := p.useConfigCopies(pod)
	text, _ := json.Marshal(pod.Spec) // An API type always marshals.
	pod.Name = fmt.Sprintf("%.40s-%s-%s", p.Client.Owner.App, strings.ReplaceAll(name, " ", "-"), p.Client.Owner.ID()[:6])
	pod.Annotations[manifest.HookAnnotation] = digest.FromBytes(text).Encoded()[:16]
	return pod, copies, nil
}

func setCommand(container *corev1.Container, hook config.Hook, vars map[string]string) {
	// The kubelet would turn $$ into $.
	literal := strings.NewReplacer("$$", "$$$$")
	if len(hook.Command) > 0 {
		container.Command, container.Args = nil, nil
		for _, word := range hook.Command {
			container.Command = append(container.Command, literal.Replace(word))
		}
	}
	env := map[string]string{}
	maps.Copy(env, vars)
	maps.Copy(env, hook.Env)
	container.Env = slices.DeleteFunc(container.Env, func(v corev1.EnvVar) bool { _, replaced := env[v.Name]; return replaced })
	for _, name := range slices.Sorted(maps.Keys(env)) {
		container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: literal.Replace(env[name])})
	}
}

// useConfigCopies points the pod at copies of the ConfigMaps and Secrets that are still to change.
func (p *Pods) useConfigCopies(pod *corev1.Pod) (copies []*manifest.Object) {
	made := map[manifest.Key]bool{}
	for _, use := range manifest.ConfigUses(&pod.Spec) {
		key := use.Key(pod.Namespace)
		if !p.Pending[key] {
			continue
		}
		*use.Name = fmt.Sprintf("shipit-hook.%.240s", key.Name)
		if made[key] {
			continue
		}
		made[key] = true
		copied := &manifest.Object{Object: map[string]any{}}
		for _, field := range []string{"apiVersion", "kind", "data", "binaryData"} {
			if value, ok := p.Wanted[key].Object[field]; ok {
				copied.Object[field] = value
			}
		}
		copied.SetNamespace(key.Namespace)
		copied.SetName(*use.Name)
		copied.SetLabels(p.Client.Owner.RoleLabels(role))
		copies = append(copies, copied)
	}
	return copies
}
