package plan

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// This file reads, from one object at a time, the fields that the graph's links are made of.

var (
	// hostPatterns find a host name where it cannot be any other word: in a URL, before a port or
	// .svc, and after a key or flag that says so.
	hostPatterns = []*regexp.Regexp{
		regexp.MustCompile(`(?:://(?:\S*@)?|@(?:tcp\()?)([a-z][a-z0-9.-]*)`),
		regexp.MustCompile(`(?:^|[\s"'=,])([a-z][a-z0-9.-]*):\d+(?:$|[\s"',/])`),
		regexp.MustCompile(`([a-z][a-z0-9.-]*)\.svc\b`),
		regexp.MustCompile(`(?:(?i:host|hostname|server|addr|address|endpoint)["']?[ \t]*[=: ]|\s-h )[ \t]*["']?([a-z][a-z0-9.-]*)`),
		regexp.MustCompile(`\b(?:service|svc)/([a-z][a-z0-9-]*)`),
	}
	// referenceField matches the path of a field in which a custom resource names another one.
	referenceField = regexp.MustCompile(`(?i)(ref|secret|target|metadata)\.name$|secret(name)?$`)
)

// hostsOf finds the Services whose addresses may be in a workload's commands, environment or configuration.
func hostsOf(workload *node, objects manifest.Set) (services []manifest.Key) {
	if workload.template == nil {
		return nil
	}
	var lines []string
	for _, container := range slices.Concat(workload.template.Spec.InitContainers, workload.template.Spec.Containers) {
		lines = append(lines, strings.Join(slices.Concat(container.Command, container.Args), " "))
		for _, env := range container.Env {
			lines = append(lines, env.Name+"="+env.Value)
		}
	}
	for key, uses := range readsOf(workload.object) {
		for name, value := range visible(manifest.Data(objects[key]), uses) {
			lines = append(lines, name+"="+value)
		}
	}
	text := strings.Join(lines, "\n")
	for _, pattern := range hostPatterns {
		for _, match := range pattern.FindAllStringSubmatch(text, -1) {
			parts := append(strings.Split(match[1], "."), workload.Namespace)
			service := serviceKey(parts[1], parts[0])
			if len(parts) > 2 && objects[serviceKey(parts[2], parts[1])] != nil { // A StatefulSet's pod is POD.SERVICE.
				service = serviceKey(parts[2], parts[1])
			}
			if service.Name != "localhost" {
				services = append(services, service)
			}
		}
	}
	return services
}

func serviceKey(namespace, name string) manifest.Key {
	return manifest.Key{Kind: manifest.Service.Kind, Namespace: namespace, Name: name}
}

// podRefs lists the objects that a workload's pods refer to by name, in their namespace.
func podRefs(workload *manifest.Object) []manifest.Key {
	template := manifest.Template(workload)
	if template == nil {
		return nil
	}
	keys := manifest.Needs(workload.GetNamespace(), &template.Spec)
	for _, volume := range template.Spec.Volumes {
		if claim := volume.PersistentVolumeClaim; claim != nil {
			keys = append(keys, manifest.Key{Kind: manifest.Claim.Kind, Namespace: workload.GetNamespace(), Name: claim.ClaimName})
		}
	}
	return keys
}

// mentions are the names in an object that do not say which kind of object they mean.
type mentions struct {
	// texts has every string of the spec. resources has those that may name a custom resource, and backends has
	// those that may name a route's Service.
	texts, resources, backends map[string]bool
	owners                     []metav1.OwnerReference
}

func namesIn(n *node) mentions {
	m := mentions{map[string]bool{}, map[string]bool{}, map[string]bool{}, n.object.GetOwnerReferences()}
	manifest.EachString(n.object.Object["spec"], func(path, value string) {
		m.texts[value] = true
		if strings.HasSuffix(path, ".volumeAttributes.secretProviderClass") || mayMakeObjects(n.Key) && referenceField.MatchString(path) {
			m.resources[value] = true
		}
		isName := strings.HasSuffix(path, ".name") && !strings.Contains(path, "parentRefs") && !strings.HasSuffix(path, ".port.name")
		if isName || strings.HasSuffix(path, ".destination.host") {
			name, _, _ := strings.Cut(value, ".")
			m.backends[name] = true
		}
	})
	return m
}

// namesSecret recognises the fields in which a custom resource says what to call the Secret that it makes.
func namesSecret(resource *manifest.Object, name string) bool {
	paths := []string{".secretName", ".target.name", ".destination.name", ".writeConnectionSecretToRef.name"}
	return slices.Contains(specValues(resource, func(path string) bool { return slices.Contains(paths, path) }), name)
}

// specValues lists the strings under spec whose paths match.
func specValues(object *manifest.Object, match func(path string) bool) (values []string) {
	if object == nil {
		return nil
	}
	manifest.EachString(object.Object["spec"], func(path, value string) {
		if match(path) {
			values = append(values, value)
		}
	})
	return values
}

func hasText(value any, text string) (found bool) {
	manifest.EachString(value, func(_, other string) { found = found || other == text })
	return found
}

// field reads a string. It is "" if the object has none at that path.
func field(object *manifest.Object, path ...string) string {
	value, _, _ := unstructured.NestedString(object.Object, path...)
	return value
}

// claimTemplates lists a StatefulSet's volumeClaimTemplates.
func claimTemplates(workload *manifest.Object) (claims []*manifest.Object) {
	templates, _, _ := unstructured.NestedFieldNoCopy(workload.Object, "spec", "volumeClaimTemplates")
	items, _ := templates.([]any)
	for _, item := range items {
		fields, _ := item.(map[string]any)
		claims = append(claims, &manifest.Object{Object: fields})
	}
	return claims
}

// isDefaultClass reports whether a StorageClass or PriorityClass applies to whatever names no class.
func isDefaultClass(class *manifest.Object) bool {
	annotations := class.GetAnnotations()
	return class.Object["globalDefault"] == true || annotations["storageclass.kubernetes.io/is-default-class"] == "true" ||
		annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
}

// mayMakeObjects is true of the custom resources from which an operator may make a Secret, a claim or a Service.
func mayMakeObjects(key manifest.Key) bool {
	effect := key.Traits().Effect
	return effect == manifest.UnknownEffect || effect == manifest.Provides
}

// serves reports whether the kind runs pods that keep running.
func serves(key manifest.Key) bool { return key.RunsPods() && !key.Is(manifest.Job, manifest.CronJob) }

// hasReadyPod reads the status of a live workload.
func hasReadyPod(workload *manifest.Object) bool {
	replicas, _, _ := unstructured.NestedInt64(workload.Object, "status", "readyReplicas")
	daemons, _, _ := unstructured.NestedInt64(workload.Object, "status", "numberReady")
	return replicas+daemons > 0 || manifest.KeyOf(workload).Is(manifest.Pod) && manifest.HasCondition(workload, "Ready")
}

func selectorOf(service *manifest.Object) map[string]string {
	selector, _, _ := unstructured.NestedStringMap(service.Object, "spec", "selector")
	return selector
}

func selectsLabels(service *manifest.Object, podLabels labels.Set) bool {
	selector := selectorOf(service)
	return len(selector) > 0 && labels.SelectorFromSet(selector).Matches(podLabels)
}

// selects reports whether a Service selects the pods of a workload.
func selects(service, workload *manifest.Object) bool {
	template := manifest.Template(workload)
	return template != nil && service.GetNamespace() == workload.GetNamespace() && selectsLabels(service, template.Labels)
}

// controls reports whether a workload's selector matches the pods of another.
func controls(workload, other *manifest.Object) bool {
	selector, template := manifest.PodSelector(workload), manifest.Template(other)
	return workload.GetNamespace() == other.GetNamespace() && selector != nil && template != nil &&
		selector.Matches(labels.Set(template.Labels))
}

func policySelects(policy *manifest.Object, podLabels labels.Set) bool {
	typed, err := manifest.As[networkingv1.NetworkPolicy](policy)
	return err != nil || matches(&typed.Spec.PodSelector, podLabels)
}

// matches gives the cautious answer, true, for a selector that cannot be read.
func matches(selector *metav1.LabelSelector, podLabels labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err != nil || parsed.Matches(podLabels)
}

// shareHostPort reports whether the pods of two workloads cannot run on one node.
func shareHostPort(a, b *corev1.PodTemplateSpec) bool {
	theirs := hostPorts(b)
	return slices.ContainsFunc(hostPorts(a), func(x corev1.ContainerPort) bool {
		return slices.ContainsFunc(theirs, func(y corev1.ContainerPort) bool {
			sameAddress := x.HostIP == y.HostIP || x.HostIP == "" || y.HostIP == ""
			return x.HostPort == y.HostPort && sameProtocol(x.Protocol, y.Protocol) && sameAddress
		})
	})
}

func hostPorts(template *corev1.PodTemplateSpec) (ports []corev1.ContainerPort) {
	for _, port := range containerPorts(template) {
		if template.Spec.HostNetwork {
			port.HostPort = port.ContainerPort
		}
		if port.HostPort != 0 {
			ports = append(ports, port)
		}
	}
	return ports
}

func containerPorts(template *corev1.PodTemplateSpec) (ports []corev1.ContainerPort) {
	if template == nil {
		return nil
	}
	for _, container := range slices.Concat(template.Spec.InitContainers, template.Spec.Containers) {
		ports = append(ports, container.Ports...)
	}
	return ports
}

func overlap[T comparable](a, b []T) bool {
	return slices.ContainsFunc(a, func(item T) bool { return slices.Contains(b, item) })
}
