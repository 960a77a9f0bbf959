package e2e

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

const pauseImage = "lab.local/pause:1"

// rewritePodImages installs a webhook, for the app's namespace only, that sets the first image of each new pod.
func rewritePodImages(t *testing.T, app *harness.App, rewrite func(image string) string) {
	app.Kubectl("create", "namespace", app.Namespace)
	workstation, err := url.Parse(harness.Cluster(t).Config.Host)
	harness.Check(t, err)
	certificate, key, err := cert.GenerateSelfSignedCertKey(workstation.Hostname(), nil, nil)
	harness.Check(t, err)
	pair, err := tls.X509KeyPair(certificate, key)
	harness.Check(t, err)
	listener, err := net.Listen("tcp", workstation.Hostname()+":0")
	harness.Check(t, err)
	mutate := func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		var pod corev1.Pod
		if json.NewDecoder(r.Body).Decode(&review) != nil || json.Unmarshal(review.Request.Object.Raw, &pod) != nil {
			http.Error(w, "not a review of a pod", http.StatusBadRequest)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true, PatchType: new(admissionv1.PatchTypeJSONPatch),
			Patch: fmt.Appendf(nil, `[{"op": "replace", "path": "/spec/containers/0/image", "value": %q}]`, rewrite(pod.Spec.Containers[0].Image))}
		_ = json.NewEncoder(w).Encode(review)
	}
	server := httptest.Server{Listener: listener, TLS: &tls.Config{Certificates: []tls.Certificate{pair}}, Config: &http.Server{Handler: http.HandlerFunc(mutate)}}
	server.StartTLS()
	t.Cleanup(server.Close)
	app.Apply(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: {{app}}}
webhooks:
  - name: mirror.example.com
    clientConfig: {url: %q, caBundle: %s}
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{app}}}}
    rules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
    sideEffects: None
    admissionReviewVersions: [v1]
`, server.URL, base64.StdEncoding.EncodeToString(certificate)))
	t.Cleanup(func() { app.Kubectl("delete", "mutatingwebhookconfiguration", app.Name) })
	harness.Eventually(t, "the webhook to act", func() bool {
		return app.Exists("serviceaccount/default") &&
			app.Kubectl("run", "any", "--image", "any", "--dry-run=server", "-o", "jsonpath={.spec.containers[0].image}") == rewrite("any")
	})
}

func TestMirroredThirdPartyImageDeploys(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	rewritePodImages(t, app, func(image string) string {
		if strings.HasPrefix(image, app.Name) {
			return image
		}
		return pauseImage
	})
	app.Configure("settle: 0") // the other pods only sleep
	const spec = `{terminationGracePeriodSeconds: 0, containers: [{name: db, image: "upstream.invalid/db:1"}]}`
	app.AddManifest("others", `{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: `+spec+`}
---
{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: db}, spec: {selector: {matchLabels: {app: db}}, template: {metadata: {labels: {app: db}}, spec: `+spec+`}}}`)
	app.Up().Says("rewrote the image of container db from upstream.invalid/db:1 to " + pauseImage)
	state := app.State()
	app.Up().Prints("nothing changed")
	app.Must("status").Prints("the cluster is as release 1 left it")
	harness.Equal(t, "objects", app.State(), state)
}

func TestRewrittenBuiltImageIsExplained(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ image, says string }{
		"missing": {"mirror.invalid/api:1", "is not on the pod's node"},
		"another": {pauseImage, "not the image that was built"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := harness.Sample(t, "api")
			rewritePodImages(t, app, func(string) string { return c.image })
			app.Run("up").Exits(1).Says("webhook", "from {{app}}/api:", "to "+c.image, c.says).Omits("sends it again")
			app.Run("status").Prints("rewrote the image")
		})
	}
}
