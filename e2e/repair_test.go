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
	"os/exec"
	"strings"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

// awaitRefusal waits until the API server, which learns of admission rules a moment late, refuses a manifest.
func awaitRefusal(t *testing.T, app *harness.App, manifest, text string) {
	harness.Eventually(t, "the API server to say "+text, func() bool {
		command := exec.Command("kubectl", "-n", app.Namespace, "create", "--dry-run=server", "-f", "-")
		command.Stdin = strings.NewReader(strings.ReplaceAll(manifest, "{{app}}", app.Name))
		out, _ := command.CombinedOutput()
		return strings.Contains(string(out), text)
	})
}

// serveWebhook starts an admission webhook on the lab's workstation. refuse gives the reason, or "" to allow.
func serveWebhook(t *testing.T, app *harness.App, refuse func(*admissionv1.AdmissionRequest) string) (address *net.TCPAddr, caBundle string) {
	workstation, err := url.Parse(harness.Cluster(t).Config.Host)
	harness.Check(t, err)
	certificate, key, err := cert.GenerateSelfSignedCertKey(workstation.Hostname(), nil, []string{"webhook." + app.Namespace + ".svc"})
	harness.Check(t, err)
	pair, err := tls.X509KeyPair(certificate, key)
	harness.Check(t, err)
	listener, err := net.Listen("tcp", workstation.Hostname()+":0")
	harness.Check(t, err)
	server := &httptest.Server{Listener: listener, TLS: &tls.Config{Certificates: []tls.Certificate{pair}}, Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			var review admissionv1.AdmissionReview
			if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
				return
			}
			reason := refuse(review.Request)
			review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: reason == "", Result: &metav1.Status{Message: reason}}
			_ = json.NewEncoder(w).Encode(review)
		}),
	}}
	server.Config.SetKeepAlivesEnabled(false)
	server.StartTLS()
	t.Cleanup(server.Close)
	t.Cleanup(func() { app.Kubectl("delete", "validatingwebhookconfiguration", app.Name, "--ignore-not-found") })
	return listener.Addr().(*net.TCPAddr), base64.StdEncoding.EncodeToString(certificate)
}

// webhookManifest sends the app's namespace's requests for one resource to a webhook.
func webhookManifest(client, group, resource string) string {
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: {{app}}}, webhooks: [{
  name: {{app}}.example.com, clientConfig: {%s}, namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{app}}}},
  rules: [{apiGroups: [%q], apiVersions: ["*"], resources: [%s], operations: [CREATE, UPDATE]}],
  sideEffects: None, timeoutSeconds: 5, admissionReviewVersions: [v1]}]}`, client, group, resource)
}

// policyManifest is a ValidatingAdmissionPolicy for one resource in the app's namespace, with its binding.
func policyManifest(t *testing.T, app *harness.App, group, resource, expression string) string {
	t.Cleanup(func() {
		app.Kubectl("delete", "validatingadmissionpolicy,validatingadmissionpolicybinding", app.Name, "--ignore-not-found")
	})
	return fmt.Sprintf(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: {{app}}}, spec: {
  matchConstraints: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{app}}}},
    resourceRules: [{apiGroups: [%q], apiVersions: ["*"], resources: [%s], operations: [CREATE, UPDATE]}]},
  validations: [{expression: %q, message: against the rule}]}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: {{app}}},
  spec: {policyName: {{app}}, validationActions: [Deny]}}`, group, resource, expression)
}

func TestBrokenDatabaseIsRepairedBeforeTheHook(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace(apiYAML, "replicas: 1", "replicas: 0")
	app.AddManifest("db", `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {selector: {matchLabels: {app: db}},
  template: {metadata: {labels: {app: db}}, spec: {terminationGracePeriodSeconds: 1, containers: [{name: db, image: "`+foreignImage(t)+`",
    command: [/bin/busybox, httpd, -f, -p, "8080", -h, $(DATA)], envFrom: [{configMapRef: {name: db}}],
    readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}}]}}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: db}, data: {DATA: /www}}`)
	app.Configure(`hooks: {pre: [{run: "kubectl exec db-0 -- /bin/busybox wget -qO- http://127.0.0.1:8080"}]}`)
	app.Up()
	for good, bad := range map[string]string{"httpd": "htpd", "/www": "/absent"} {
		app.Replace("k8s/base/db.yaml", good, bad)
		app.Run("up", "--timeout", "2s").Exits(1).Says("statefulset/db", "stays applied")
		harness.Eventually(t, "the database to be down", func() bool { return app.StatefulSet("db").Status.ReadyReplicas == 0 })
		app.Replace("k8s/base/db.yaml", bad, good)
		app.Up().Says("pre | db v1")
	}
	app.Up().Prints("nothing changed")
}

func TestDisruptOwnWebhookThatIsDownBlocksNoRepair(t *testing.T) {
	labtest.Disruptive(t)
	app := harness.Sample(t, "api")
	address, ca := serveWebhook(t, app, func(request *admissionv1.AdmissionRequest) string {
		if request.Name == "probe" {
			return "the webhook is up"
		}
		return ""
	})
	// The app's pod is the webhook's endpoint, and relays to the test's server.
	app.Container("api", fmt.Sprintf(`command: [%s, nc, -ll, -p, "8443", -e, %[1]s, nc, %s, "%d"]`, busybox, address.IP, address.Port))
	app.Replace(apiYAML, "  replicas: 1\n", "  replicas: 1\n  strategy: {type: Recreate}\n")
	app.AddManifest("service", "{apiVersion: v1, kind: Service, metadata: {name: webhook}, spec: {selector: {app: api}, ports: [{port: 443, targetPort: 8443}]}}")
	app.AddManifest("webhook", webhookManifest("service: {namespace: {{app}}, name: webhook}, caBundle: "+ca, app.Name+".example.com", "gadgets"))
	addKind(t, app, "Gadget")
	gadget := "{apiVersion: {{app}}.example.com/v1, kind: Gadget, metadata: {name: %s}, spec: {size: small, parts: [{a: b}]}}"
	app.AddManifest("gadget", fmt.Sprintf(gadget, "one"))
	size := func() string {
		return app.Kubectl("get", "gadgets."+app.Name+".example.com/one", "-o", "jsonpath={.spec.size}")
	}
	app.Up()
	breakIt := func() {
		awaitRefusal(t, app, fmt.Sprintf(gadget, "probe"), "the webhook is up")
		app.Replace(apiYAML, "nc, -ll", "absent, -ll")
		app.Run("up", "--timeout", "2s").Exits(1).Says("deployment/api", "stays applied")
		awaitRefusal(t, app, fmt.Sprintf(gadget, "probe"), "failed calling webhook")
		app.Replace(apiYAML, "absent, -ll", "nc, -ll")
	}

	breakIt()
	app.Must("rollback").Omits("gadget/one")

	breakIt()
	app.Replace("k8s/base/gadget.yaml", "small", "large")
	app.Up().Says("gadget/one is applied once the webhook behind service/webhook is ready")
	harness.Equal(t, "size", size(), "large")

	// Dropping the webhook is a repair too. A new CRD brings an earlier dry run, which must judge alike.
	breakIt()
	addKind(t, app, "Gizmo")
	for _, name := range []string{"webhook", "service", "api"} {
		app.DropManifest(name)
	}
	app.Write("deploy.yaml", "name: {{app}}\noverlay: k8s/overlays/home\n")
	app.Replace("k8s/base/gadget.yaml", "size: large, ", "")
	app.Up().Says("is in the way of gadget/one")
	harness.Equal(t, "size", size(), "")
}

func TestRuleThatJudgesAnAutoscalerByItsWorkload(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Up()
	// The webhook asks for the workload as it is, as KEDA's does.
	address, ca := serveWebhook(t, app, func(request *admissionv1.AdmissionRequest) string {
		api, err := harness.Cluster(t).Apps.Deployments(request.Namespace).Get(t.Context(), "api", metav1.GetOptions{})
		if err != nil || api.Spec.Template.Spec.Containers[0].Resources.Requests.Cpu().IsZero() {
			return "api requests no CPU"
		}
		return ""
	})
	app.Apply(webhookManifest(fmt.Sprintf(`url: "https://%s", caBundle: %s`, address, ca), "*", "horizontalpodautoscalers, poddisruptionbudgets"))
	scaler := "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: api}, spec: {maxReplicas: 1, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: api}}}"
	awaitRefusal(t, app, scaler, "api requests no CPU")

	app.AddManifest("scaler", scaler)
	app.Edit("api", "two") // a new image alone cannot change the answer
	app.Run("up").Exits(1).Says("horizontalpodautoscaler/api", "api requests no CPU", applyAnnotation+": after-workloads")
	harness.Equal(t, "page", app.Page("api"), "api v1")

	app.Container("api", "resources: {requests: {cpu: 1m}}")
	app.AddManifest("budget", "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: api}, spec: {maxUnavailable: 1, selector: {}}}")
	app.Run("up").Exits(1).Says("poddisruptionbudget/api", "after-workloads").Omits("horizontalpodautoscaler/api")
	app.Replace("k8s/base/budget.yaml", "name: api", "name: api, annotations: {"+applyAnnotation+": after-workloads}")
	app.Up().Says("horizontalpodautoscaler/api is applied after deployment/api")
	harness.Equal(t, "both exist", app.Exists("hpa/api") && app.Exists("pdb/api"), true)
	app.Up().Prints("nothing changed")
}

func TestOwnPolicyAndQuotaChangeBeforeWhatTheyRefuse(t *testing.T) {
	t.Parallel()
	app := configOnlyApp(t)
	app.Write("k8s/policy.yaml", policyManifest(t, app, "", "configmaps", "object.metadata.name != 'later'"))
	app.Write("k8s/quota.yaml", `{apiVersion: v1, kind: ResourceQuota, metadata: {name: few}, spec: {hard: {services: "0"}}}`)
	app.Up()
	writeConfigMap(app, "later", "allowed now")
	app.Write("k8s/service.yaml", harness.ServiceManifest("api"))
	awaitRefusal(t, app, app.Read("k8s/later.yaml"), "against the rule")
	awaitRefusal(t, app, app.Read("k8s/service.yaml"), "exceeded quota")
	app.Run("up").Exits(1).Says("against the rule", "exceeded quota")

	app.Replace("k8s/policy.yaml", "'later'", "'never'")
	app.Replace("k8s/quota.yaml", `"0"`, `"1"`)
	app.Up().Says("configmap/later is applied after", "service/api is applied after the change to resourcequota/few")
	harness.Equal(t, "both exist", app.Exists("configmap/later") && app.Exists("service/api"), true)
}

func TestRenamedServiceTakesOverItsAddresses(t *testing.T) {
	t.Parallel()
	app := configOnlyApp(t)
	service := "{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {type: NodePort, %s ports: [{port: 80, %s}]}}"
	app.Write("k8s/port.yaml", fmt.Sprintf(service, "old-port", "", ""))
	app.Write("k8s/ip.yaml", fmt.Sprintf(service, "old-ip", "", ""))
	app.Up()
	portOf := func(name string) string { return app.Kubectl("get", "service", name, "-o", "jsonpath={..nodePort}") }
	ipOf := func(name string) string {
		return app.Kubectl("get", "service", name, "-o", "jsonpath={.spec.clusterIP}")
	}
	port, ip := portOf("old-port"), ipOf("old-ip")

	app.Write("k8s/second.yaml", fmt.Sprintf(service, "second", "", "nodePort: "+port))
	app.Run("up").Exits(1).Says("service/second", "already allocated", "choose a free one")
	app.Remove("k8s/second.yaml")
	app.Write("k8s/port.yaml", fmt.Sprintf(service, "new-port", "sessionAffinity: Bad,", "nodePort: "+port))
	app.Run("up").Exits(1).Says("sessionAffinity")
	harness.Equal(t, "the old Service's port after a refusal", portOf("old-port"), port)

	for _, name := range []string{"new", "newer"} {
		app.Write("k8s/port.yaml", fmt.Sprintf(service, name+"-port", "", "nodePort: "+port))
		app.Write("k8s/ip.yaml", fmt.Sprintf(service, name+"-ip", "clusterIP: "+ip+",", ""))
		app.Run("diff").Prints("service/" + name + "-port")
		app.Up().Says("is in the way of service/" + name + "-port")
		harness.Equal(t, "addresses", portOf(name+"-port")+" "+ipOf(name+"-ip"), port+" "+ip)
	}
	app.Must("rollback")
	harness.Equal(t, "addresses after the rollback", portOf("new-port")+" "+ipOf("new-ip"), port+" "+ip)
	harness.Equal(t, "Services", app.Kubectl("get", "services", "-o", "name"), "service/new-ip\nservice/new-port")
}

func TestRenamedIngressTakesOverItsHost(t *testing.T) {
	t.Parallel()
	app := configOnlyApp(t)
	app.Write("k8s/ingress.yaml", ingressManifest("old", "api"))
	app.Up()
	// Like ingress-nginx's, the webhook allows one Ingress for a host.
	address, ca := serveWebhook(t, app, func(request *admissionv1.AdmissionRequest) string {
		names, err := exec.Command("kubectl", "-n", request.Namespace, "get", "ingresses", "-o", "jsonpath={..metadata.name}").Output()
		if err != nil || (len(names) > 0 && string(names) != request.Name) {
			return "the host is already defined in ingress " + string(names)
		}
		if strings.Contains(string(request.Object.Raw), "forbidden") {
			return "that backend is forbidden"
		}
		return ""
	})
	app.Apply(webhookManifest(fmt.Sprintf(`url: "https://%s", caBundle: %s`, address, ca), "networking.k8s.io", "ingresses"))
	awaitRefusal(t, app, ingressManifest("new", "api"), "already defined")

	app.Write("k8s/ingress.yaml", ingressManifest("new", "forbidden"))
	app.Run("up").Exits(1).Says("that backend is forbidden")
	harness.Equal(t, "Ingresses after a refusal", app.Kubectl("get", "ingresses", "-o", "name"), "ingress.networking.k8s.io/old")
	app.Write("k8s/ingress.yaml", ingressManifest("new", "api"))
	app.Up()
	harness.Equal(t, "Ingresses", app.Kubectl("get", "ingresses", "-o", "name"), "ingress.networking.k8s.io/new")
}

func TestRenamedWorkloadTakesOverItsHostPort(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.PodSpec("api", "nodeSelector: {kubernetes.io/hostname: node1}")
	app.Container("api", "ports: [{containerPort: 8080, hostPort: 18473}]")
	app.Up()
	renameAPI(app, "api", "shop")
	app.Up().Says("deployment/api has left the manifests and is in the way of deployment/shop")
	harness.Equal(t, "page", app.Page("shop"), "api v1")
	harness.Equal(t, "the old workload exists", app.Exists("deployment/api"), false)
}

func TestWebhookThatBlocksItsOwnWorkloadSaysHowToGetPast(t *testing.T) {
	t.Parallel()
	app := configOnlyApp(t)
	t.Cleanup(func() { app.Kubectl("delete", "validatingwebhookconfiguration", app.Name, "--ignore-not-found") })
	workload := `{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: 0, selector: {matchLabels: {app: webhook}},
  template: {metadata: {labels: {app: webhook}}, spec: {containers: [{name: c, image: "webhook:1", ports: [{containerPort: 443}]}]}}}}`
	app.Write("k8s/workload.yaml", fmt.Sprintf(workload, "webhook"))
	app.Write("k8s/service.yaml", "{apiVersion: v1, kind: Service, metadata: {name: webhook}, spec: {selector: {app: webhook}, ports: [{port: 443}]}}")
	app.Write("k8s/webhook.yaml", webhookManifest("service: {namespace: {{app}}, name: webhook}", "apps", "deployments"))
	app.Up()
	awaitRefusal(t, app, fmt.Sprintf(workload, "probe"), "failed calling webhook")

	writeConfigMap(app, "page", "two")
	app.Up().Omits("is applied")
	app.Replace("k8s/workload.yaml", "webhook:1", "webhook:2")
	app.Run("up").Exits(1).Says("deployment/webhook", "kubectl delete validatingwebhookconfiguration/{{app}}")
	app.Kubectl("delete", "validatingwebhookconfiguration/"+app.Name)
	harness.Eventually(t, "the deploy to pass", func() bool { return app.Run("up").Code == 0 })
	harness.Equal(t, "image", app.Image("webhook"), "webhook:2")
	harness.Equal(t, "the webhook is back", app.Exists("validatingwebhookconfiguration/"+app.Name), true)
}
