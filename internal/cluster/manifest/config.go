package manifest

import (
	"encoding/base64"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ConfigUse is one place where a pod reads a ConfigMap or a Secret.
type ConfigUse struct {
	Kind schema.GroupKind
	Name *string  // points into the pod spec, so that it can be changed
	Keys []string // empty if the pod reads all keys
	// Optional means that the pod starts without the object.
	Optional bool
}

// Key names the object that is read by a pod in the namespace.
func (u ConfigUse) Key(namespace string) Key {
	return Key{Kind: u.Kind.Kind, Namespace: namespace, Name: *u.Name}
}

// Reads reports whether the pod sees the key.
func (u ConfigUse) Reads(key string) bool { return len(u.Keys) == 0 || slices.Contains(u.Keys, key) }

// ConfigUses lists what the containers of a pod read, through their environment or their volumes.
func ConfigUses(spec *corev1.PodSpec) []ConfigUse {
	var uses []ConfigUse
	add := func(kind schema.GroupKind, name *string, optional *bool, keys ...string) {
		uses = append(uses, ConfigUse{kind, name, keys, optional != nil && *optional})
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, from := range container.EnvFrom {
			if from.ConfigMapRef != nil {
				add(ConfigMap, &from.ConfigMapRef.Name, from.ConfigMapRef.Optional)
			}
			if from.SecretRef != nil {
				add(Secret, &from.SecretRef.Name, from.SecretRef.Optional)
			}
		}
		for _, env := range container.Env {
			if env.ValueFrom == nil {
				continue
			}
			if ref := env.ValueFrom.ConfigMapKeyRef; ref != nil {
				add(ConfigMap, &ref.Name, ref.Optional, ref.Key)
			}
			if ref := env.ValueFrom.SecretKeyRef; ref != nil {
				add(Secret, &ref.Name, ref.Optional, ref.Key)
			}
		}
	}
	for _, volume := range spec.Volumes {
		if source := volume.ConfigMap; source != nil {
			add(ConfigMap, &source.Name, source.Optional, itemKeys(source.Items)...)
		}
		if source := volume.Secret; source != nil {
			add(Secret, &source.SecretName, source.Optional, itemKeys(source.Items)...)
		}
		if volume.Projected == nil {
			continue
		}
		for _, source := range volume.Projected.Sources {
			if source.ConfigMap != nil {
				add(ConfigMap, &source.ConfigMap.Name, source.ConfigMap.Optional, itemKeys(source.ConfigMap.Items)...)
			}
			if source.Secret != nil {
				add(Secret, &source.Secret.Name, source.Secret.Optional, itemKeys(source.Secret.Items)...)
			}
		}
	}
	return uses
}

// WithoutUnmounted drops the volumes that no container mounts. The kubelet skips those, so their Secrets and ConfigMaps
// may be missing.
func WithoutUnmounted(spec *corev1.PodSpec) *corev1.PodSpec {
	mounted := map[string]bool{}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, mount := range container.VolumeMounts {
			mounted[mount.Name] = true
		}
	}
	rest := *spec
	rest.Volumes = slices.DeleteFunc(slices.Clone(spec.Volumes), func(v corev1.Volume) bool { return !mounted[v.Name] })
	return &rest
}

func itemKeys(items []corev1.KeyToPath) (keys []string) {
	for _, item := range items {
		keys = append(keys, item.Key)
	}
	return keys
}

// Needs lists the objects without which a pod cannot start.
func Needs(namespace string, spec *corev1.PodSpec) []Key {
	var keys []Key
	for _, use := range ConfigUses(spec) {
		keys = append(keys, use.Key(namespace))
	}
	for _, ref := range spec.ImagePullSecrets {
		keys = append(keys, Key{Kind: Secret.Kind, Namespace: namespace, Name: ref.Name})
	}
	if spec.ServiceAccountName != "" {
		keys = append(keys, Key{Kind: ServiceAccount.Kind, Namespace: namespace, Name: spec.ServiceAccountName})
	}
	return keys
}

// Data is the decoded content of a ConfigMap or a Secret.
func Data(o *Object) map[string]string {
	data := map[string]string{}
	if o == nil {
		return data
	}
	for _, field := range []string{"data", "binaryData", "stringData"} {
		values, _ := o.Object[field].(map[string]any)
		for key, value := range values {
			text, _ := value.(string)
			if field == "binaryData" || (field == "data" && KeyOf(o).Is(Secret)) {
				if decoded, err := base64.StdEncoding.DecodeString(text); err == nil {
					text = string(decoded)
				}
			}
			data[key] = text
		}
	}
	return data
}

// NewSecret makes an opaque Secret.
func NewSecret(namespace, name string, values map[string]string) *Object {
	secret := &Object{Object: map[string]any{"apiVersion": "v1", "kind": Secret.Kind}}
	secret.SetNamespace(namespace)
	secret.SetName(name)
	for key, value := range values {
		set(secret.Object, base64.StdEncoding.EncodeToString([]byte(value)), "data", key)
	}
	return secret
}

// FoldStringData moves a Secret's stringData into data. The server does that too, but after it
// has noted who owns which field, so a key dropped from stringData would never be removed.
// It returns a key whose value is not a string, if there is one: the server's refusal would quote it.
func FoldStringData(secret *Object) (badKey string) {
	for _, field := range []string{"data", "stringData"} {
		values, _ := secret.Object[field].(map[string]any)
		for key, value := range values {
			text, isText := value.(string)
			switch {
			case !isText && value != nil:
				return key
			case field == "stringData":
				set(secret.Object, base64.StdEncoding.EncodeToString([]byte(text)), "data", key)
			}
		}
	}
	// A list or a text stays for the server to refuse. Dropping it would deploy an empty Secret.
	if _, isMap := secret.Object["stringData"].(map[string]any); isMap || secret.Object["stringData"] == nil {
		unstructured.RemoveNestedField(secret.Object, "stringData")
	}
	return ""
}
