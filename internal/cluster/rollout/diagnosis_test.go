package rollout

import (
	"strings"
	"testing"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shipit-k8s/shipit/internal/testkit/labtest"
)

func TestDiagnoses(t *testing.T) {
	labtest.Require(t)
	t.Parallel()
	together(t, map[string]func(*lab){
		"crash loop": func(l *lab) {
			d := l.deployment("api", serve, func(s *corev1.PodSpec) {
				s.Containers = append(s.Containers, shell("worker", "echo no such table; exit 3"))
			})
			f := l.fails(changed(d), "container worker crashed with exit code 3")
			if strings.Join(f.Logs, "\n") != "no such table" {
				l.Errorf("got %+v", f)
			}
		},
		"third-party image": func(l *lab) {
			l.fails(l.deployment("api", serve, pulling("workstation:5000/nobody/has:this")), "cannot be pulled", "not found")
		},
		"missing key": func(l *lab) {
			l.configMap("settings", "OTHER")
			l.fails(l.deployment("api", serve, fromConfigMap("settings", "GREETING")), "ConfigMap settings has no key GREETING")
		},
		"missing Secret volume": func(l *lab) {
			l.fails(l.deployment("api", serve, func(s *corev1.PodSpec) {
				s.Volumes[0].Secret = &corev1.SecretVolumeSource{SecretName: "tls"}
			}), "Secret tls", "does not exist", "FailedMount")
		},
		"unschedulable": func(l *lab) {
			l.fails(l.deployment("api", serve, func(s *corev1.PodSpec) {
				s.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1000")}
			}), "cannot be scheduled", "Insufficient cpu")
		},
		"quota": func(l *lab) {
			l.quota("0")
			l.fails(l.deployment("api", serve), "exceeded quota: few")
		},
		"Pod Security": func(l *lab) {
			label := []byte(`{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"restricted"}}}`)
			must(l.core.Namespaces().Patch(l.Context(), l.ns, types.MergePatchType, label, metav1.PatchOptions{}))(l.T)
			l.eventually("the label at work", func() bool {
				pod := &corev1.Pod{ObjectMeta: named("trial"), Spec: template("trial", serve).Spec}
				_, err := l.core.Pods(l.ns).Create(l.Context(), pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
				return err != nil && strings.Contains(err.Error(), "violates PodSecurity")
			})
			l.fails(l.statefulSet("db", 1, serve), "violates PodSecurity", "securityContext")
		},
		"out of memory": func(l *lab) {
			l.fails(l.deployment("api", "exec /busybox dd if=/dev/zero of=/dev/null bs=200M", probed("exit 1"), func(s *corev1.PodSpec) {
				s.Containers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("24Mi")}
			}), "out of memory", "limit 24Mi")
		},
		"wrong architecture": func(l *lab) {
			d := l.deployment("api", "", func(s *corev1.PodSpec) {
				// Byte 18 of an ELF header names the machine, and 2 is SPARC.
				s.InitContainers = []corev1.Container{shell("copy", `/busybox cp /busybox /scratch/app &&
					printf '\002' | /busybox dd of=/scratch/app bs=1 seek=18 conv=notrunc`)}
				s.Containers[0].Command = []string{"/scratch/app"}
			})
			l.fails(changed(d), "wrong CPU architecture")
		},
		"failed Job": func(l *lab) {
			job := l.job("migrate", "echo column exists; exit 4", corev1.RestartPolicyNever, batchv1.JobSpec{BackoffLimit: new(int32(0))})
			l.fails(job, "backoff limit", "exit code 4", "column exists")
		},
	})
}

func TestSoakDiagnoses(t *testing.T) {
	labtest.Soak(t)
	together(t, map[string]func(*lab){
		"init container": func(l *lab) {
			l.fails(l.deployment("api", serve, func(s *corev1.PodSpec) {
				s.InitContainers = []corev1.Container{shell("setup", "echo read-only; exit 2")}
			}), "init container setup crashed with exit code 2", "read-only")
		},
		"no such command": func(l *lab) {
			l.fails(l.deployment("api", "", func(s *corev1.PodSpec) { s.Containers[0].Command = []string{"/srv"} }), "cannot start", "/srv")
		},
		"registry out of reach": func(l *lab) {
			l.fails(l.deployment("api", serve, pulling("workstation:5999/app:1")), "cannot be pulled", "connection refused")
		},
		"liveness probe": func(l *lab) {
			l.fails(l.deployment("api", serve, probed("echo hung; exit 1"), func(s *corev1.PodSpec) {
				s.Containers[0].LivenessProbe = s.Containers[0].ReadinessProbe
			}), "restarted by its probe", "hung")
		},
		"no volume for a claim": func(l *lab) {
			claim := &corev1.PersistentVolumeClaim{ObjectMeta: named("data"), Spec: corev1.PersistentVolumeClaimSpec{
				StorageClassName: new("absent"), AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Mi")}}}}
			must(l.core.PersistentVolumeClaims(l.ns).Create(l.Context(), claim, metav1.CreateOptions{}))(l.T)
			l.fails(l.deployment("api", serve, func(s *corev1.PodSpec) {
				s.Volumes[0].PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}
			}), "unbound", `"absent" not found`)
		},
		"Job with the default retries": func(l *lab) {
			l.fails(l.job("migrate", "echo column exists; exit 4", corev1.RestartPolicyNever, batchv1.JobSpec{}), "3 times", "column exists")
		},
		"Job whose pod is deleted with the failure": func(l *lab) {
			job := l.job("migrate", "echo column exists; exit 4", corev1.RestartPolicyOnFailure, batchv1.JobSpec{BackoffLimit: new(int32(2))})
			l.fails(job, "backoff limit", "exit code 4", "column exists")
		},
		"Job that fails and is removed": func(l *lab) {
			job := l.job("migrate", "exit 4", corev1.RestartPolicyNever, batchv1.JobSpec{BackoffLimit: new(int32(0)), TTLSecondsAfterFinished: new(int32(0))})
			l.fails(job, "backoff limit")
			l.eventually("the TTL at work", func() bool { return len(l.pods()) == 0 })
			l.fails(job, "backoff limit")
		},
	})
}

func pulling(image string) edit {
	return func(s *corev1.PodSpec) {
		s.Containers[0].Image, s.Containers[0].ImagePullPolicy = image, corev1.PullIfNotPresent
	}
}

func fromConfigMap(name, key string) edit {
	return func(s *corev1.PodSpec) {
		s.Containers[0].Env = []corev1.EnvVar{{Name: key, ValueFrom: &corev1.EnvVarSource{
			ConfigMapKeyRef: &corev1.ConfigMapKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: name}, Key: key}}}}
	}
}

func (l *lab) configMap(name, key string) {
	configMap := &corev1.ConfigMap{ObjectMeta: named(name), Data: map[string]string{key: "value"}}
	must(l.core.ConfigMaps(l.ns).Create(l.Context(), configMap, metav1.CreateOptions{}))(l.T)
}

func (l *lab) quota(pods string) {
	quota := &corev1.ResourceQuota{ObjectMeta: named("few"),
		Spec: corev1.ResourceQuotaSpec{Hard: corev1.ResourceList{corev1.ResourcePods: resource.MustParse(pods)}}}
	must(l.core.ResourceQuotas(l.ns).Create(l.Context(), quota, metav1.CreateOptions{}))(l.T)
	l.eventually("the quota at work", func() bool {
		return len(must(l.core.ResourceQuotas(l.ns).Get(l.Context(), "few", metav1.GetOptions{}))(l.T).Status.Used) > 0
	})
}
