package apply

import (
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/plan"
)

func TestRefusalAdvisesByCause(t *testing.T) {
	spec := field.NewPath("spec")
	immutable := field.Invalid(spec.Child("selector"), "a long value", "field is immutable")
	setForbidden := field.Forbidden(spec, "updates to statefulset spec for fields other than 'replicas' and 'template' are forbidden")
	const (
		set       = "apps/v1 StatefulSet"
		templates = `volumeClaimTemplates: [{metadata: {name: data}, spec: {resources: {requests: {storage: 2Gi}}}}]`
	)
	edited := func(old, replacement string) string { return strings.Replace(templates, old, replacement, 1) }
	for name, c := range map[string]struct {
		kind, wanted string
		cause        *field.Error
		says, omits  string
	}{
		"a larger template":    {set, edited("2Gi", "3Gi"), setForbidden, `patch pvc data-db-N -p '{"spec":{"resources":{"requests":{"storage":"3Gi"`, "serviceName"},
		"a smaller template":   {set, edited("2Gi", "1Gi"), setForbidden, "keep their old size, 2Gi: a claim cannot shrink", "patch"},
		"a version label":      {set, edited("name: data", "name: data, labels: {chart: db-2}"), setForbidden, "keep versions out of them", "old size"},
		"a renamed template":   {set, edited("name: data", "name: files"), setForbidden, "would no longer mount them", "old size"},
		"a service name":       {set, edited("2Gi", "2048Mi") + ", serviceName: db", setForbidden, "spec.serviceName: cannot be changed", "volumeClaimTemplates"},
		"a set's selector":     {set, templates, immutable, "kubectl --context prod -n shop delete statefulset/db --cascade=orphan", "a long value"},
		"a Deployment's":       {"apps/v1 Deployment", "", immutable, "stops its pods", "orphan"},
		"a custom resource's":  {"a.io/v1 Database", "", immutable, "deleting it can delete that data", "kubectl"},
		"a CRD's scope":        {"apiextensions.k8s.io/v1 CustomResourceDefinition", "", immutable, "every object of its kind", "kubectl"},
		"a Secret's type":      {"v1 Secret", "", immutable, "a new name", "kubectl"},
		"a value that says so": {"apps/v1 Deployment", "", field.Invalid(spec, "immutable!", "must be a DNS label"), "must be a DNS label", "change it back"},
	} {
		object := func(spec string) *manifest.Object {
			version, kind, _ := strings.Cut(c.kind, " ")
			o := &manifest.Object{}
			text := "{apiVersion: " + version + ", kind: " + kind + ", metadata: {name: db, namespace: shop}, spec: {" + spec + "}}"
			if err := yaml.Unmarshal([]byte(text), &o.Object); err != nil {
				t.Fatal(err)
			}
			return o
		}
		live := object(edited("spec: {", "status: {phase: Pending}, spec: {volumeMode: Filesystem, ") + ", podManagementPolicy: OrderedReady")
		change := plan.Change{Ref: manifest.RefOf(live), Live: live, Wanted: object(c.wanted)}
		client := Client{Cluster: &kube.Cluster{Context: "prod"}}
		got := client.refusal(change, apierrors.NewInvalid(change.GroupKind(), "db", field.ErrorList{c.cause})).Error()
		if !strings.Contains(got, c.says) || strings.Contains(got, c.omits) {
			t.Errorf("%s: want %q and not %q in:\n%s", name, c.says, c.omits, got)
		}
	}
}
