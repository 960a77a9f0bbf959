package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

const controlPlaneTaint = "node-role.kubernetes.io/control-plane:NoSchedule"

var homeServices = []string{"api", "web", "worker"}

// importScript is what shipit replaces. It runs on the control plane.
const importScript = `set -euo pipefail
kubectl() { sudo kubectl --kubeconfig /etc/kubernetes/admin.conf -n {{app}} "$@"; }
for service in api web worker; do
  docker build -q -t "{{app}}/$service:local" -f "services/$service/Dockerfile" .
  docker save "{{app}}/$service:local" | sudo ctr -n k8s.io images import -
done
kubectl get namespace {{app}} || kubectl create namespace {{app}}
kubectl apply -k k8s/overlays/home
kubectl rollout restart deployment
kubectl rollout status deployment --timeout 180s
`

// asOrdinaryUser runs a command on the control plane, in an account that has sudo and Docker, and no kubeconfig.
var asOrdinaryUser = []string{labtest.Script(), "on", "node1", "sudo", "-H", "-u", "deploy"}

// checkoutOnControlPlane is a copy of the app as it is now, which that account owns.
func checkoutOnControlPlane(t *testing.T, app *harness.App) *harness.App {
	checkout := app.Elsewhere()
	harness.Lab(t, "on", "node1", "chown", "-R", "deploy:", checkout.Dir)
	return checkout.Through(asOrdinaryUser...)
}

// behindFirewall is the app with no kubeconfig, behind a firewall that lets it reach only the control plane's sshd.
func behindFirewall(t *testing.T, app *harness.App) *harness.App {
	const group = "4242" // tells shipit's connections from the test's own
	for _, rule := range []string{"-p tcp ! -d node1", "-p tcp ! --dport 22"} {
		args := strings.Fields("OUTPUT -o br0 -m owner --gid-owner " + group + " " + rule + " -j REJECT")
		app.Exec("iptables", append([]string{"-A"}, args...)...)
		t.Cleanup(func() { app.Exec("iptables", append([]string{"-D"}, args...)...) })
	}
	firewalled := app.Through("setpriv", "--regid", group, "--clear-groups")
	firewalled.Run("list", "--context", "kubernetes-admin@kubernetes").Exits(1).Says("10.250.0.11:6443")
	return firewalled.Through("env", "-u", "KUBECONFIG")
}

func nodesOfPods(app *harness.App) (nodes []string) {
	for _, service := range homeServices {
		for _, pod := range app.Pods(service) {
			nodes = append(nodes, pod.Spec.NodeName)
		}
	}
	return nodes
}

// e2e/soak runs a test with such a name in the kubeadm lab. It also fails the test if a kernel setting of the
// machine has changed since before that lab started.
func TestSoakKubeadmFromScriptToLaptop(t *testing.T) {
	labtest.Soak(t)
	app := harness.Sample(t)
	for _, service := range homeServices {
		app.Replace("k8s/base/"+service+".yaml", "image: {{app}}/"+service, "image: {{app}}/"+service+":local")
		app.Container(service, "imagePullPolicy: Never")
		app.AddManifest(service+"-service", harness.ServiceManifest(service))
	}
	app.Write("deploy.sh", importScript)
	app.Commit("Deploy with a script")

	// A cluster of one node runs pods only without kubeadm's taint.
	app.Kubectl("taint", "node", "node1", controlPlaneTaint+"-")
	t.Cleanup(func() { app.Kubectl("taint", "node", "node1", controlPlaneTaint, "--overwrite") })
	harness.Lab(t, "docker", "debian", "node1")
	t.Cleanup(func() { harness.Lab(t, "docker", "off", "node1") })
	script := slices.Concat(asOrdinaryUser, []string{"bash", "deploy.sh"})
	checkoutOnControlPlane(t, app).Exec(script[0], script[1:]...)
	harness.Equal(t, "the script's page", app.Page("api"), "api v1")

	takeOverOnControlPlane(t, app)

	// The worker takes the pods, and the control plane gets its taint back.
	harness.AddNode(t, "node2", "")
	app.Kubectl("taint", "node", "node1", controlPlaneTaint)
	app.Kubectl("delete", "pods", "--all", "--wait=false")
	harness.Eventually(t, "the pods to lack their images", func() bool {
		return strings.Count(app.Kubectl("get", "pods"), "ErrImageNeverPull") == len(homeServices)
	})

	goOnFromLaptop(t, app)
}

func takeOverOnControlPlane(t *testing.T, app *harness.App) {
	objects := func() string {
		return app.Kubectl("get", "deployments,services", "-o", "jsonpath={.items[*].metadata.uid} {..clusterIP}")
	}
	before, causes := objects(), app.Causes("api")
	app.Remove("deploy.sh")
	commit := app.Commit("Move to shipit")
	checkout := checkoutOnControlPlane(t, app)
	checkout.Must("doctor").Prints("/etc/kubernetes/admin.conf")
	checkout.Up().Says("/etc/kubernetes/admin.conf").Omits("warning")
	harness.Equal(t, "objects", objects(), before)
	harness.Equal(t, "causes", app.Causes("api"), append(causes, "deploy "+commit+": Move to shipit"))
	for _, service := range homeServices {
		harness.Equal(t, "tag of "+service, app.Tag(service), commit)
	}
	// kube-proxy may still send a connection to the pod that is gone, where it gets no answer.
	harness.Eventually(t, "api to answer by name, through kubeadm's CoreDNS and kube-proxy", func() bool {
		got := checkout.Run("exec", "web", "--", "/bin/busybox", "timeout", "3", "/bin/busybox", "wget", "-qO-", "http://api:8080")
		return got.Code == 0 && strings.Contains(got.Stdout, "api v1")
	})
	checkout.Up().Prints("nothing changed")

	untouched := app.PodIDs("web", "worker")
	app.Edit("api", "two")
	app.Commit("Say two")
	checkoutOnControlPlane(t, app).Up()
	harness.Equal(t, "page", app.Page("api"), "two")
	harness.Equal(t, "the pods of web and worker", app.PodIDs("web", "worker"), untouched)
}

// goOnFromLaptop begins with pods that wait on a worker with no images, and a laptop that has built none.
func goOnFromLaptop(t *testing.T, app *harness.App) {
	second := app.Tag("api")
	app.Configure("server: deploy@node1")
	app.Commit("Deploy from a laptop")
	laptop := behindFirewall(t, app)
	laptop.Must("status").Prints("node2 lacks", "`shipit fill`")
	laptop.Must("fill").Omits("warning")
	app.AwaitPage("api", "two")
	app.AwaitPage("web", "web v1")
	app.AwaitPage("worker", "worker v1")
	harness.Equal(t, "nodes of the pods", nodesOfPods(app), []string{"node2", "node2", "node2"})

	untouched := app.PodIDs("web", "worker")
	app.Edit("api", "three")
	third := app.Commit("Say three")
	laptop.Up().Omits("warning")
	harness.Equal(t, "page and tag", []string{app.Page("api"), app.Tag("api")}, []string{"three", third})
	if slices.Contains(app.NodeImages("node1"), app.Image("api")) {
		t.Error("the control plane was sent an image that its taint keeps from running there")
	}
	laptop.Must("exec", "api", "--", "/bin/busybox", "cat", "/www/index.html").Prints("three")

	laptop.Must("rollback").Omits("warning")
	harness.Equal(t, "page and tag", []string{app.Page("api"), app.Tag("api")}, []string{"two", second})
	harness.Equal(t, "the pods of web and worker", app.PodIDs("web", "worker"), untouched)
	// The first release was built on the control plane, and only `fill` has brought it to the worker.
	laptop.Must("rollback", "1")
	harness.Equal(t, "page", app.Page("api"), "api v1")
	harness.Equal(t, "releases", releaseStatuses(laptop.Quietly()), "healthy healthy healthy healthy healthy")

	laptop.Must("down", "--yes")
	harness.Equal(t, "images on the worker", app.NodeImages("node2"), nil)
	harness.Equal(t, "images on the control plane, which are the script's", app.NodeImages("node1"),
		[]string{app.Name + "/api:local", app.Name + "/web:local", app.Name + "/worker:local"})
}
