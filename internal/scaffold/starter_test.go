package scaffold

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// written decodes the Deployment and the claims that init proposes for the folder api.
func (r result) written() (deployment appsv1.Deployment, claims []string) {
	r.t.Helper()
	for document := range strings.SplitSeq(string(r.Manifests[0].Content), "---\n") {
		var claim corev1.PersistentVolumeClaim
		var err error
		if strings.Contains(document, "kind: Deployment") {
			err = yaml.UnmarshalStrict([]byte(document), &deployment)
		} else if strings.Contains(document, "kind: PersistentVolumeClaim") {
			err = yaml.UnmarshalStrict([]byte(document), &claim)
			claims = append(claims, claim.Name)
		}
		if err != nil {
			r.t.Fatalf("%v in:\n%s", err, document)
		}
	}
	return deployment, claims
}

func TestEachVolumeGetsAClaim(t *testing.T) {
	for dockerfile, test := range map[string]struct{ mounts, warning string }{
		"FROM a\nVOLUME /data/\n":                                          {"api-data=/data", ""},
		"FROM a\nVOLUME [\"/a b\", \"/a/b\", \"/tmp\"]\n":                  {"api-a-b=/a b api-a-b-2=/a/b", ""},
		"ARG TOP=/srv\nFROM a\nARG TOP\nENV D=$TOP/db\nVOLUME $D\nENV D=x": {"api-srv-db=/srv/db", ""},
		"FROM a\nVOLUME ${DIR:-/data} /logs\n":                             {"api-data=/data api-logs=/logs", ""},
		"FROM a AS b\nVOLUME /data\nFROM a AS c\nVOLUME /cache\nFROM b\n":  {"api-data=/data", ""},
		"FROM me/base\n":                                {"api-store=/store", ""},
		"FROM a\nVOLUME /tmp\n":                         {"", ""},
		"FROM a\nVOLUME $PGDATA\n":                      {"", "no claim for VOLUME $PGDATA"},
		"FROM postgres:16\n":                            {"", "built on postgres, which stores data"},
		"FROM a\nWORKDIR /app\nCOPY . .\nVOLUME /app\n": {"api-app=/app", "hides the files"},
	} {
		t.Run(dockerfile, func(t *testing.T) {
			t.Parallel()
			r := propose(t, tree{
				"api/Dockerfile": dockerfile, "api/a": "",
				"base/Dockerfile": "FROM a\nVOLUME /store\n", "Makefile": "a:\n\tdocker build -t me/base base\n",
			})
			deployment, claims := r.written()
			pod := deployment.Spec.Template.Spec
			var mounts []string
			for i, mount := range pod.Containers[0].VolumeMounts {
				mounts = append(mounts, claims[i]+"="+mount.MountPath)
				same(t, "the volume's claim", pod.Volumes[i].PersistentVolumeClaim.ClaimName, claims[i])
			}
			same(t, "mounts", strings.Join(mounts, " "), test.mounts)
			same(t, "the old pod stops first", deployment.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType, len(mounts) > 0)
			same(t, "there is a warning", len(r.Warnings) > 0, test.warning != "")
			r.wantText("warnings", r.Warnings, test.warning)
		})
	}
}

func TestAHealthCheckBecomesAProbe(t *testing.T) {
	probe := func(period, timeout, retries int32, command ...string) *corev1.Probe {
		return &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: command}},
			PeriodSeconds: period, TimeoutSeconds: timeout, FailureThreshold: retries,
		}
	}
	for lines, want := range map[string]*corev1.Probe{
		`HEALTHCHECK CMD wget "localhost:$PORT" || kill $$`:                             probe(30, 30, 3, "/bin/sh", "-c", `wget "localhost:$PORT" || kill $$$$`),
		`HEALTHCHECK --interval=1m --timeout=500ms --retries=5 CMD ["/app", "--check"]`: probe(60, 1, 5, "/app", "--check"),
		`HEALTHCHECK --interval=2m --timeout=500ms --retries=4 CMD ["/app", "--check"]`: probe(60, 1, 4, "/app", "--check"),
		"SHELL [\"/bin/bash\", \"-c\"]\nHEALTHCHECK CMD check\nFROM one":                probe(30, 30, 3, "/bin/bash", "-c", "check"),
		"HEALTHCHECK CMD check\nFROM one\nHEALTHCHECK NONE":                             nil,
		"HEALTHCHECK CMD check\nFROM other":                                             nil,
	} {
		deployment, _ := propose(t, tree{"api/Dockerfile": "FROM a AS one\n" + lines + "\n"}).written()
		container := deployment.Spec.Template.Spec.Containers[0]
		same(t, lines, container.ReadinessProbe, want)
		same(t, "there is a startup probe", container.StartupProbe != nil, want != nil)
	}
}
