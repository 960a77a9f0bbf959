package hook

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/shipit-k8s/shipit/internal/cluster/apply"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/config"
)

const database = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db, namespace: shop}
spec:
  template:
    metadata: {labels: {app: db}}
    spec:
      priorityClassName: high
      affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone}]}}
      containers:
        - {name: metrics, image: metrics, volumeMounts: [{name: scratch, mountPath: /tmp}]}
        - name: db
          image: db
          args: [serve]
          ports: [{containerPort: 5432, hostPort: 5432}]
          livenessProbe: {tcpSocket: {port: 5432}}
          env: [{name: MODE, value: serve}]
          envFrom: [{secretRef: {name: changed}}, {secretRef: {name: same}}]
          volumeMounts: [{name: of-each-replica, mountPath: /data}, {name: uploads, mountPath: /uploads}]
      volumes: [{name: scratch, emptyDir: {}}, {name: uploads, persistentVolumeClaim: {claimName: uploads}}]
`

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	var value T
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return &value
}

func databasePods(t *testing.T) *Pods {
	changed := manifest.NewSecret("shop", "changed", map[string]string{"KEY": "new"})
	return &Pods{
		Client:  apply.Client{Owner: manifest.Owner{App: "shop", Namespace: "shop"}},
		Wanted:  manifest.SetOf([]*manifest.Object{parse[manifest.Object](t, database), changed}),
		Pending: map[manifest.Key]bool{manifest.KeyOf(changed): true},
	}
}

func TestHookPodIsNoReplica(t *testing.T) {
	hook := config.Hook{From: "sts/db", Container: "db", Command: []string{"sh", "-c", "echo $$"}, Env: map[string]string{"MODE": "migrate"}, Timeout: time.Minute}
	pod, copies, err := databasePods(t).podFor("pre", hook)
	if err != nil {
		t.Fatal(err)
	}
	want := parse[corev1.PodSpec](t, `
restartPolicy: Never
activeDeadlineSeconds: 61
affinity:
  podAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - {weight: 100, podAffinityTerm: {labelSelector: {matchLabels: {app: db}}, topologyKey: kubernetes.io/hostname}}
containers:
  - name: db
    image: db
    command: [sh, -c, echo $$$$]
    env: [{name: MODE, value: migrate}]
    envFrom: [{secretRef: {name: shipit-hook.changed}}, {secretRef: {name: same}}]
    volumeMounts: [{name: uploads, mountPath: /uploads}]
volumes: [{name: uploads, persistentVolumeClaim: {claimName: uploads}}]
`)
	if !reflect.DeepEqual(&pod.Spec, want) {
		t.Errorf("got %v\nwant %v", &pod.Spec, want)
	}
	if _, ok := pod.Labels["app"]; ok {
		t.Error("it has the workload's labels")
	}
	if len(copies) != 1 || copies[0].GetName() != "shipit-hook.changed" || manifest.Data(copies[0])["KEY"] != "new" {
		t.Errorf("the copies are %v", copies)
	}
}

func TestCheckSaysWhatThereIs(t *testing.T) {
	for want, hook := range map[string]config.Hook{
		"they have: statefulset/db": {From: "deployment/db"},
		"it has: metrics, db":       {From: "statefulsets.apps/db", Container: "absent"},
	} {
		if err := databasePods(t).Check([]config.Hook{hook}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestHookEndsWithItsOwnContainer(t *testing.T) {
	const injected = "{name: a-proxy, state: {running: {}}}"
	for status, want := range map[string]string{
		"{containerStatuses: [" + injected + ", {name: db, state: {running: {}}}]}":                                                                  "db false <nil>",
		"{containerStatuses: [" + injected + ", {name: db, state: {terminated: {exitCode: 0}}}]}":                                                    "db true <nil>",
		"{containerStatuses: [" + injected + ", {name: db, state: {terminated: {exitCode: 137, reason: OOMKilled}}}]}":                               "db true exit status 137 (OOMKilled)",
		"{phase: Failed, containerStatuses: [{name: db}], initContainerStatuses: [{name: wait, state: {terminated: {exitCode: 2, reason: Error}}}]}": "wait true init container wait: exit status 2",
		"{phase: Failed, reason: Evicted, message: no disk}":                                                                                         " true Evicted: no disk",
	} {
		pod := parse[corev1.Pod](t, "metadata: {annotations: {"+defaultContainer+": db}}\nstatus: "+status)
		ended, err := hasEnded(pod)
		if got := fmt.Sprintf("%s %t %v", containerToShow(pod), ended, err); got != want {
			t.Errorf("%s: got %q, want %q", status, got, want)
		}
	}
}

func TestHookPodMeansWhatTheWorkloadsDoes(t *testing.T) {
	template := parse[corev1.PodTemplateSpec](t, `
metadata:
  labels: {app: api}
  annotations: {container.apparmor.security.beta.kubernetes.io/metrics: unconfined}
spec:
  affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {matchLabels: {app: api}}}]}}
  initContainers:
    - name: proxy
      restartPolicy: Always
      resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
      ports: [{name: admin, containerPort: 9000, hostPort: 9000}]
      startupProbe: {httpGet: {port: admin}}
      lifecycle: {preStop: {httpGet: {port: admin}}}
  containers:
    - name: api
      resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
      env:
        - {name: APP, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}
        - {name: MIB, valueFrom: {resourceFieldRef: {containerName: metrics, resource: limits.memory, divisor: 1Mi}}}
      volumeMounts: [{name: info, mountPath: /info}]
    - {name: metrics, resources: {limits: {memory: 1Gi}}}
  volumes: [{name: info, downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: metadata.labels}}]}}]
`)
	want := parse[corev1.Pod](t, strings.ReplaceAll(`
metadata:
  annotations: {kubectl.kubernetes.io/default-container: api, VALUE1: api, VALUE2: "1024", VALUE3: 'app="api"'}
spec:
  restartPolicy: Never
  affinity: {podAffinity: {}}
  initContainers:
    - name: proxy
      restartPolicy: Always
      ports: [{name: admin, containerPort: 9000}]
      startupProbe: {httpGet: {port: 9000}}
      lifecycle: {preStop: {httpGet: {port: 9000}}}
  containers:
    - name: api
      env:
        - {name: APP, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['VALUE1']"}}}
        - {name: MIB, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['VALUE2']"}}}
      volumeMounts: [{name: info, mountPath: /info}]
  volumes: [{name: info, downwardAPI: {items: [{path: labels, fieldRef: {fieldPath: "metadata.annotations['VALUE3']"}}]}}]
`, "VALUE", valueAnnotation))
	if got := oneOffPod(template, "api"); got.String() != want.String() {
		t.Errorf("got %v\nwant %v", got, want)
	}
	template.Spec.HostNetwork = true
	if proxy := oneOffPod(template, "api").Spec.InitContainers[0]; proxy.Ports != nil || proxy.StartupProbe.HTTPGet.Port.IntVal != 9000 {
		t.Errorf("on the host's network, the sidecar is %v", proxy)
	}
}
