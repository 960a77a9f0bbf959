package e2e

import (
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

const blockedClaim = `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
  spec: {storageClassName: {{app}}, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}`

func TestAllBlockersComeAtOnceAheadOfTheBuild(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api", "web")
	app.Append("services/api/Dockerfile", "COPY no-such-file /")
	app.Replace("k8s/overlays/home/kustomization.yaml", "namespace: {{app}}\n", "")
	app.Configure("namespace: {{app}}\nsecrets: {mail: {envFile: mail.env}}\nexclude: [sa/robot]")
	app.AddManifest("sealed", `{apiVersion: {{app}}.example/v1, kind: SealedSecret, metadata: {name: sealed}}
---
{apiVersion: {{app}}.example/v1, kind: ConfigMap, metadata: {name: far}}
---
{apiVersion: batch/v1beta1, kind: CronJob, metadata: {name: old}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: far, namespace: {{app}}-far}}`)
	app.AddManifest("data", blockedClaim+`
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: named}, spec: {volumeName: {{app}}}}`)
	app.AddManifest("db", `{apiVersion: v1, kind: Pod, metadata: {name: db}, spec: {serviceAccountName: robot, nodeSelector: {disk: {{app}}},
  volumes: [{name: a, persistentVolumeClaim: {claimName: named}},
    {name: b, ephemeral: {volumeClaimTemplate: {spec: {storageClassName: {{app}}-scratch}}}}],
  containers: [{name: db, image: "{{app}}/db:1", imagePullPolicy: Never}, {name: there, image: "`+pauseImage+`", imagePullPolicy: Never}]}}`)
	app.PodSpec("api", "volumes: [{name: a, persistentVolumeClaim: {claimName: data}}, {name: b, secret: {secretName: token}},",
		"  {name: c, secret: {secretName: sealed}}, {name: d, secret: {secretName: spare, optional: true}},",
		"  {name: e, secret: {secretName: unmounted}}]")
	app.Container("api", "volumeMounts: [{name: b, mountPath: /b}, {name: c, mountPath: /c}, {name: d, mountPath: /d}]")
	app.PodSpec("web", "nodeSelector: {gpu: {{app}}}")
	all := []string{
		"exclude: [sealedsecret/sealed]", "change its apiVersion to batch/v1", "namespace/{{app}}-far does not exist",
		"secret/token does not exist (needed by deployment/api)", "serviceaccount/robot", "StorageClass {{app}} does not exist",
		"label gpu={{app}}", "label disk={{app}}", "the image {{app}}/db:1", "mail.env",
		"exclude: [configmap.{{app}}.example/far]", "remove sa/robot from `exclude`",
		"persistentvolume/{{app}} does not exist", "StorageClass {{app}}-scratch does not exist",
	}
	none := []string{" secret/sealed", "secret/spare", "secret/unmounted", pauseImage}
	app.Run("up").Exits(1).Says(all...).Omits(append(none, "no-such-file")...)
	app.Run("doctor").Exits(1).Prints(all...).Omits(none...)
	expectExisting(t, app, false, "namespace/"+app.Namespace)

	// The same list comes when only the later checks find something.
	app.DropManifest("sealed")
	app.Replace("k8s/base/web.yaml", "gpu: {{app}}", "kubernetes.io/os: linux")
	app.Run("up").Exits(1).Says("secret/sealed does not exist", "label disk={{app}}", "mail.env").Omits("no-such-file")
}

func TestWhatTheDeployProvidesIsNoBlocker(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	t.Cleanup(func() { app.Kubectl("delete", "pv", app.Name, "--wait=false") })
	app.AddManifest("data", blockedClaim)
	app.AddManifest("volume", `{apiVersion: v1, kind: PersistentVolume, metadata: {name: {{app}}}, spec: {storageClassName: {{app}},
  accessModes: [ReadWriteOnce], capacity: {storage: 1Mi}, hostPath: {path: /var/lib/{{app}}, type: DirectoryOrCreate}}}`)
	app.AddManifest("service", `{apiVersion: v1, kind: Service, metadata: {name: api}, spec: {selector: {app: api}, ports: [{port: 8080}]}}`)
	app.PodSpec("api", "volumes: [{name: a, persistentVolumeClaim: {claimName: data}}, {name: b, secret: {secretName: token}}]")
	app.Container("api", "volumeMounts: [{name: b, mountPath: /token}]")
	app.Must("diff").Says("`up` would refuse this: secret/token does not exist")
	hook := "hooks: {pre: [kubectl create secret generic token]}\n"
	app.Configure("environments: {dev: {}, prod: {}}\n" + hook)
	app.Must("doctor", "-e", "dev").Prints("unless a pre hook provides it")
	app.Up("dev").Prints("shipit forward -e dev")

	// What running pods use already is not looked for again.
	app.Replace("deploy.yaml", hook, "")
	app.Kubectl("delete", "secret", "token")
	app.Up("dev").Prints("nothing changed")

	const live = "the environment dev is live in namespace {{app}}"
	app.Must("status").Prints("not deployed", live)
	app.Run("logs", "-e", "prod").Exits(1).Says("not deployed", live)
	app.Must("history").Prints("no releases yet\n  " + live)
	app.Run("show").Exits(1).Says(live)
	app.Run("rollback").Exits(1).Says(live)
}

func TestUserWhoMayNotListVolumesIsNotRefused(t *testing.T) {
	t.Parallel()
	app := plainApp(t, blockedClaim+`
---
{apiVersion: v1, kind: Pod, metadata: {name: db}, spec: {terminationGracePeriodSeconds: 0, serviceAccountName: robot,
  volumes: [{name: a, persistentVolumeClaim: {claimName: data}}], containers: [{name: db, image: "`+pauseImage+`"}]}}`)
	app.Kubectl("create", "namespace", app.Namespace)
	app.Kubectl("create", "serviceaccount", "robot")
	t.Cleanup(func() { app.Kubectl("delete", "pv", app.Name, "--wait=false") })
	app.Apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: {{app}}}, spec: {storageClassName: {{app}},
  accessModes: [ReadWriteOnce], capacity: {storage: 1Mi}, hostPath: {path: /var/lib/{{app}}, type: DirectoryOrCreate}}}`)
	userWith(t, app, `{apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [get, create, patch]}`).Up()
}
