package scaffold

import (
	"bytes"
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"time"
)

// workload is the input of workloadTemplate.
type workload struct {
	Name, Image string
	Ports       []port
	Claims      []claim
	Probe       *probe
}

type claim struct{ Name, Path string }

// probe is a HEALTHCHECK in the units of Kubernetes.
type probe struct {
	Command                                   string // a YAML list
	Period, Timeout, Retries, StartupAttempts int
}

const workloadTemplate = `{{$name := scalar .Name -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{$name}}
spec:
{{- if .Claims}}
  # Only one pod may write to a claim, so the old pod stops before the new one starts.
  strategy: {type: Recreate}
{{- end}}
  selector:
    matchLabels: {app: {{$name}}}
  template:
    metadata:
      labels: {app: {{$name}}}
    spec:
      containers:
        - name: {{$name}}
          image: {{.Image}}
{{- with .Ports}}
          ports:
{{- range .}}
            - {containerPort: {{.Number}}, protocol: {{upper .Protocol}}}
{{- end}}
{{- end}}
{{- with .Probe}}
          # The Dockerfile's HEALTHCHECK. It runs every second at first, so that a deploy does not wait a whole period.
          startupProbe:
            exec: {command: {{.Command}}}
            periodSeconds: 1
            timeoutSeconds: {{.Timeout}}
            failureThreshold: {{.StartupAttempts}}
          readinessProbe:
            exec: {command: {{.Command}}}
            periodSeconds: {{.Period}}
            timeoutSeconds: {{.Timeout}}
            failureThreshold: {{.Retries}}
{{- end}}
{{- with .Claims}}
          volumeMounts:
{{- range .}}
            - {name: {{.Name}}, mountPath: {{scalar .Path}}}
{{- end}}
      volumes:
{{- range .}}
        - {name: {{.Name}}, persistentVolumeClaim: {claimName: {{.Name}}}}
{{- end}}
      # The program joins this group, which owns the volumes, so it can write to them as any user.
      securityContext: {fsGroup: 1000, fsGroupChangePolicy: OnRootMismatch}
{{- end}}
{{- with .Ports}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{$name}}
spec:
  selector: {app: {{$name}}}
  ports:
{{- range .}}
    - {name: {{.Protocol}}-{{.Number}}, port: {{.Number}}, protocol: {{upper .Protocol}}}
{{- end}}
{{- end}}
{{- range .Claims}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{.Name}}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 1Gi}
{{- end}}
`

func (w workload) manifest() ([]byte, error) {
	var out bytes.Buffer
	functions := template.FuncMap{"scalar": scalar, "upper": strings.ToUpper}
	err := template.Must(template.New("").Funcs(functions).Parse(workloadTemplate)).Execute(&out, w)
	return out.Bytes(), err
}

// temporaryFolders get no claim. Dockerfiles declare them as volumes for speed, and not to keep their files.
var temporaryFolders = []string{"/tmp", "/run", "/var/run"}

// claims gives each volume a claim whose name is not among the taken ones.
func (s *stage) claims(workload string, taken *takenNames) (claims []claim) {
	for _, volume := range without(s.volumes, temporaryFolders) {
		base := shortLabel(workload + volume)
		if base == workload { // the path has no letter that a name may hold
			base += "-data"
		}
		claims = append(claims, claim{taken.add(base), volume})
	}
	return claims
}

// probe returns nil for an image with no HEALTHCHECK. Options that are not given have Docker's defaults.
func (s *stage) probe() *probe {
	if s.healthCheck == nil || len(s.healthCheck.Health.Test) < 2 { // HEALTHCHECK NONE has no command
		return nil
	}
	check := s.healthCheck.Health
	command := check.Test[1:]
	if check.Test[0] == "CMD-SHELL" {
		command = slices.Concat(s.shell, command)
	}
	var quoted []string
	for _, arg := range command {
		quoted = append(quoted, strconv.Quote(strings.ReplaceAll(arg, "$$", "$$$$"))) // the kubelet reads $$ as $
	}
	seconds := func(d time.Duration) int { return int(math.Ceil(d.Seconds())) }
	period, retries := seconds(cmp.Or(check.Interval, 30*time.Second)), cmp.Or(check.Retries, 3)
	// A failed startup probe restarts the container, which Docker never does, so allow at least ten minutes.
	const leastAttempts = 600
	// The kubelet sometimes misses the readiness probe that is due at the start, and a deploy then waits for the next.
	const longestPeriod = 60
	return &probe{
		Command: "[" + strings.Join(quoted, ", ") + "]",
		Period:  min(period, longestPeriod), Timeout: seconds(cmp.Or(check.Timeout, 30*time.Second)), Retries: retries,
		StartupAttempts: max(leastAttempts, seconds(check.StartPeriod)+period*retries),
	}
}
