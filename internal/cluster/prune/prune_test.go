package prune

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

var owner = manifest.Owner{App: "shop", Namespace: "shop"}

func object(t *testing.T, apiVersion, kind, metadata, rest string) *manifest.Object {
	t.Helper()
	var o manifest.Object
	text := fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {namespace: shop, %s}, %s}", apiVersion, kind, metadata, rest)
	if err := yaml.Unmarshal([]byte(text), &o); err != nil {
		t.Fatal(err)
	}
	return &o
}

func claim(t *testing.T, metadata string) *manifest.Object {
	return object(t, "v1", "PersistentVolumeClaim", metadata, "")
}

// testPruner reads from a stand-in for the API server, which has these core objects and refuses the name "forbidden".
func testPruner(t *testing.T, objects ...*manifest.Object) Pruner {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		var kinds metav1.APIResourceList
		list := unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "v1", "kind": "List"}}
		answers := map[string]any{"/api/v1": &kinds}
		for _, o := range objects {
			resource := strings.ToLower(o.GetKind()) + "s"
			kinds.APIResources = append(kinds.APIResources, metav1.APIResource{Name: resource, Kind: o.GetKind(), Namespaced: true})
			path := "/api/v1/namespaces/shop/" + resource
			answers[path+"/"+o.GetName()] = o
			if path == r.URL.Path {
				list.Items, answers[path] = append(list.Items, *o), &list
			}
		}
		switch answer := answers[r.URL.Path]; {
		case strings.HasSuffix(r.URL.Path, "/forbidden"):
			w.WriteHeader(http.StatusForbidden)
		case answer == nil:
			w.WriteHeader(http.StatusNotFound)
		default:
			_ = json.NewEncoder(w).Encode(answer)
		}
	}))
	t.Cleanup(server.Close)
	path := filepath.Join(t.TempDir(), "kubeconfig")
	config := "{clusters: [{name: c, cluster: {server: '" + server.URL + "'}}], contexts: [{name: c, context: {cluster: c}}]}"
	if err := os.WriteFile(path, []byte("---\n"+config), 0o600); err != nil {
		t.Fatal(err)
	}
	cluster, err := kube.Connect(path, "c")
	if err != nil {
		t.Fatal(err)
	}
	return Pruner{Objects: apply.Client{Cluster: cluster, Owner: owner}}
}

func TestClaimsOfAStatefulSetsReplicas(t *testing.T) {
	set := object(t, "apps/v1", "StatefulSet", "name: db", "spec: {volumeClaimTemplates: [{metadata: {name: data}}]}")
	var claims []*manifest.Object
	for _, name := range []string{"data-db-0", "data-db-12", "data-db-1", "data-db-2", "data-db-old", "data-db-a-0", "logs-db-0"} {
		claims = append(claims, claim(t, "name: "+name))
	}
	manifest.Owner{App: "blog", Namespace: "shop"}.Mark(claims[2])
	claims[3].SetNamespace("other")
	if found := replicaClaims([]*manifest.Object{set}, claims, owner); len(found) > 0 {
		t.Errorf("a StatefulSet that is not the app's has the claims %v", manifest.RefsOf(found))
	}
	owner.Mark(set)
	if found := replicaClaims([]*manifest.Object{set}, claims, owner); !slices.Equal(found, claims[:2]) {
		t.Errorf("got %v", manifest.RefsOf(found))
	}
}

func TestDeclaredClaimsAreNoOperators(t *testing.T) {
	declared := manifest.RefsOf([]*manifest.Object{claim(t, "name: uploads"), object(t, "apps/v1", "StatefulSet", "name: db", "")})
	for name, want := range map[string]bool{"uploads": true, "data-db-3": true, "data-db": false, "data-mydb-0": false} {
		if got := isDeclared(claim(t, "name: "+name), declared); got != want {
			t.Errorf("%s is declared: %t", name, got)
		}
	}
}

func TestOwnersOfAVolume(t *testing.T) {
	ownedBy := func(apiVersion, kind, name, uid string) string {
		return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s, controller: true}]", apiVersion, kind, name, uid)
	}
	pruner := testPruner(t,
		object(t, "v1", "ConfigMap", "name: link, uid: link, "+ownedBy("v1", "Secret", "top", "top"), ""),
		object(t, "v1", "Secret", "name: top, uid: top, "+ownedBy("v1", "ConfigMap", "link", "link"), ""),
		claim(t, "name: chained, "+ownedBy("v1", "ConfigMap", "link", "link")),
		claim(t, "name: stale, "+ownedBy("v1", "ConfigMap", "link", "replaced")),
		claim(t, "name: web-scratch, "+ownedBy("v1", "Pod", "web", "pod")),
		claim(t, "name: hidden, "+ownedBy("v1", "ConfigMap", "forbidden", "unread")))
	storage, err := pruner.storage(t.Context(), []*manifest.Object{object(t, "v1", "Service", "name: any", "")}, nil)
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for uid, volumes := range storage.Owned {
		for _, volume := range volumes {
			got[string(uid)] += volume.GetName()
		}
	}
	if want := map[string]string{"link": "chained", "top": "chained", "replaced": "stale", "unread": "hidden"}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if len(storage.Gaps) != 1 || !strings.Contains(storage.Gaps[0].Reason, "you may not read configmap/forbidden") {
		t.Errorf("the gaps are %v", storage.Gaps)
	}
}
