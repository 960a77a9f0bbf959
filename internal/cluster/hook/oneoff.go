package hook

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// valueAnnotation is the prefix of the annotations that hold what a replica would read from its labels or its other containers.
const valueAnnotation = "shipit-k8s.github.io/value-"

// oneOffPod makes a pod that runs one container of a template once. The rule is that the pod keeps everything but
// what makes it a replica, and that each reference is first resolved as it would be in a replica. Nothing
// that is kept can then point at something that was dropped.
func oneOffPod(template *corev1.PodTemplateSpec, container string) *corev1.Pod {
	pod := &corev1.Pod{Spec: *template.Spec.DeepCopy()}
	pod.Annotations = map[string]string{}
	maps.Copy(pod.Annotations, template.Annotations)
	delete(pod.Annotations, manifest.ConfigAnnotation)
	pod.Annotations[defaultContainer] = container
	pod.Spec.Containers = slices.DeleteFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name != container })
	resolveReferences(pod, template)
	dropReplicaFields(&pod.Spec, template.Labels)
	return pod
}

// resolveReferences replaces the references to ports, labels and other containers by their values in the template.
func resolveReferences(pod *corev1.Pod, template *corev1.PodTemplateSpec) {
	visit(&pod.Spec, func(c *corev1.Container) {
		visit(c, func(port *intstr.IntOrString) {
			for _, declared := range c.Ports {
				if *port == intstr.FromString(declared.Name) {
					*port = intstr.FromInt32(declared.ContainerPort)
				}
			}
		})
	})
	dropped := map[string]corev1.Container{}
	for _, c := range template.Spec.Containers {
		if c.Name != pod.Spec.Containers[0].Name {
			dropped[c.Name] = c
			delete(pod.Annotations, corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix+c.Name)
		}
	}
	// A volume of the downward API cannot hold a literal, so the values go through annotations.
	count := 0
	resolve := func(field **corev1.ObjectFieldSelector, resource **corev1.ResourceFieldSelector) {
		value, found := labelValue(*field, template.Labels)
		if *resource != nil {
			if c, isDropped := dropped[(*resource).ContainerName]; isDropped {
				value, found = resourceValue(*resource, c)
				(*resource).ContainerName = pod.Spec.Containers[0].Name // With no stated value, only the kubelet knows one.
			}
		}
		if found {
			count++
			name := valueAnnotation + strconv.Itoa(count)
			pod.Annotations[name] = value
			*field, *resource = &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['" + name + "']"}, nil
		}
	}
	visit(&pod.Spec, func(s *corev1.EnvVarSource) { resolve(&s.FieldRef, &s.ResourceFieldRef) })
	visit(&pod.Spec, func(f *corev1.DownwardAPIVolumeFile) { resolve(&f.FieldRef, &f.ResourceFieldRef) })
}

// labelValue gives what the downward API would, for a field that is one of the labels or all of them.
func labelValue(field *corev1.ObjectFieldSelector, podLabels map[string]string) (value string, found bool) {
	if field == nil {
		return "", false
	}
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(podLabels)) {
		if field.FieldPath == "metadata.labels['"+name+"']" {
			return podLabels[name], true
		}
		lines = append(lines, fmt.Sprintf("%s=%q", name, podLabels[name]))
	}
	return strings.Join(lines, "\n"), field.FieldPath == "metadata.labels"
}

// resourceValue gives what the downward API would, for a request or limit that the container states.
func resourceValue(field *corev1.ResourceFieldSelector, c corev1.Container) (value string, found bool) {
	kind, name, _ := strings.Cut(field.Resource, ".")
	stated := map[string]corev1.ResourceList{"limits": c.Resources.Limits, "requests": c.Resources.Requests}
	quantity, found := stated[kind][corev1.ResourceName(name)]
	divisor := cmp.Or(field.Divisor.MilliValue(), 1000)
	return strconv.FormatInt((quantity.MilliValue()+divisor-1)/divisor, 10), found
}

// dropReplicaFields removes what would restart the pod, make it serve, or make it compete with the replicas.
func dropReplicaFields(spec *corev1.PodSpec, replicas labels.Set) {
	spec.RestartPolicy = corev1.RestartPolicyNever
	main := &spec.Containers[0]
	main.RestartPolicy, main.RestartPolicyRules, main.Ports, main.Lifecycle = nil, nil, nil, nil
	main.ReadinessProbe, main.LivenessProbe, main.StartupProbe = nil, nil, nil
	spec.Hostname, spec.Subdomain, spec.ReadinessGates, spec.TopologySpreadConstraints = "", "", nil, nil
	spec.PriorityClassName, spec.Priority, spec.PreemptionPolicy = "", nil, nil

	// A mount with no volume is of a StatefulSet's claim, which belongs to a replica.
	used := map[string]bool{}
	undeclared := func(name string) bool {
		used[name] = true
		return !slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })
	}
	visit(spec, func(c *corev1.Container) {
		c.ResizePolicy = nil
		c.VolumeMounts = slices.DeleteFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return undeclared(m.Name) })
		c.VolumeDevices = slices.DeleteFunc(c.VolumeDevices, func(d corev1.VolumeDevice) bool { return undeclared(d.Name) })
		if spec.HostNetwork { // Every declared port would be a host port.
			c.Ports = nil
		}
	})
	visit(spec, func(port *corev1.ContainerPort) { port.HostPort, port.HostIP = 0, "" })
	visit(spec, func(source *corev1.FileKeySelector) { used[source.VolumeName] = true })
	spec.Volumes = slices.DeleteFunc(spec.Volumes, func(v corev1.Volume) bool { return !used[v.Name] })

	visit(spec, func(affinity *corev1.Affinity) { affinity.PodAntiAffinity = nil })
	visit(spec, func(near *corev1.PodAffinity) { // Before the first deploy there is no replica to be near.
		required := &near.RequiredDuringSchedulingIgnoredDuringExecution
		*required = slices.DeleteFunc(*required, func(term corev1.PodAffinityTerm) bool {
			selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
			return err == nil && selector.Matches(replicas)
		})
	})
	preferReplicaNodes(spec, replicas)
}

// preferReplicaNodes asks for a node that has a replica, since a ReadWriteOnce volume attaches to only one node.
func preferReplicaNodes(spec *corev1.PodSpec, replicas labels.Set) {
	if len(replicas) == 0 || !slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil }) {
		return
	}
	spec.Affinity = cmp.Or(spec.Affinity, &corev1.Affinity{})
	spec.Affinity.PodAffinity = cmp.Or(spec.Affinity.PodAffinity, &corev1.PodAffinity{})
	term := corev1.PodAffinityTerm{LabelSelector: &metav1.LabelSelector{MatchLabels: replicas}, TopologyKey: corev1.LabelHostname}
	preferred := &spec.Affinity.PodAffinity.PreferredDuringSchedulingIgnoredDuringExecution
	*preferred = append(*preferred, corev1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: term})
}

// visit calls do for each T inside what root points to, wherever the API has put one.
func visit[T any](root any, do func(*T)) {
	switch value := reflect.ValueOf(root).Elem(); value.Kind() {
	case reflect.Pointer:
		if !value.IsNil() {
			visit(value.Interface(), do)
		}
	case reflect.Slice:
		for i := range value.Len() {
			visit(value.Index(i).Addr().Interface(), do)
		}
	case reflect.Struct:
		if found, ok := root.(*T); ok {
			do(found)
			return
		}
		for i := range value.NumField() {
			if value.Type().Field(i).IsExported() {
				visit(value.Field(i).Addr().Interface(), do)
			}
		}
	default:
	}
}
