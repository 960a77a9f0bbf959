package logs

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func probed(path string) *probeLines {
	probe := &corev1.Probe{PeriodSeconds: 2, ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path}}}
	return newProbeLines(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{ReadinessProbe: probe}}}})
}

func TestOnlyRepeatsOfSuccessfulProbesAreLeftOut(t *testing.T) {
	for format, want := range map[string]bool{
		`10.244.0.1 - - [01/Jan/2027:10:00:0N +0000] "GET /healthz HTTP/1.1" 200 512 "-" "kube-probe/1.34" "-"`:  true,
		`{"time":"10:0N","id":"aNf-b2","uri":"/healthz","user_agent":"kube-probe/1.34","status":200,"error":""}`: true,
		`2027/01/01 10:00:0N GET /healthz kube-probe/1.34`:                                                       true,
		`INFO:     10.244.0.1:5000N - "GET /healthz HTTP/1.1" 200 OK`:                                            true,
		`[GIN] 2027/01/01 - 10:00:0N | 200 |     4N.1µs |      10.244.0.1 | GET      "/healthz"`:                 true,
		"\x1b[0mGET /healthz \x1b[32m200\x1b[0m 0.N ms - 404\x1b[0m":                                             true,

		`10.244.0.1 - - "GET /healthz HTTP/1.1" 503 200 "-" "kube-probe/1.34"`: false,
		`{"size":200,"status":500,"user_agent":"kube-probe/1.34"}`:             false,
		`{"code":503,"user_agent":"kube-probe/1.34"}`:                          false,
		`ERROR no database for GET /healthz from kube-probe/1.34`:              false,
		"GET /healthz \x1b[31m500\x1b[0m 0.N ms - 2":                           false,
		`127.0.0.1 - - "GET /healthz HTTP/1.1" 200 -`:                          false,
		`10.244.0.1 - - "GET /healthz/deep HTTP/1.1" 200 -`:                    false,
		`10.244.0.1 - - "POST /healthz HTTP/1.1" 200 -`:                        false,
		`tick N`: false,
	} {
		p := probed("/healthz")
		for i := range 4 {
			text := strings.ReplaceAll(strings.ReplaceAll(format, "GIN", "gin"), "INFO", "info")
			text = strings.ReplaceAll(text, "N", fmt.Sprint(i))
			if got := p.has(entry{time.Unix(int64(2*i), 0), text}); got != (want && i > 0) {
				t.Errorf("line %d, %q: left out is %v", i, text, got)
			}
		}
	}
}

func TestAUsersRequestForTheProbesPathIsShown(t *testing.T) {
	const plain = `10.244.0.1 - - "GET / HTTP/1.1" 200 -`
	shown := func(p *probeLines, text string, milliseconds ...int64) (times []int64) {
		for _, ms := range milliseconds {
			if !p.has(entry{time.UnixMilli(ms), text}) {
				times = append(times, ms)
			}
		}
		return times
	}
	// The user asks off the beat, along with a probe, and then one period after an earlier request.
	got := shown(probed("/"), plain, 0, 2010, 2700, 4000, 4020, 4700, 6005)
	if fmt.Sprint(got) != "[0 2700 4020 4700]" {
		t.Errorf("shown without user agents: %v", got)
	}
	p := probed("/")
	shown(p, plain+` "kube-probe/1.34"`, 0)
	if got := shown(p, plain+` "curl/8.1"`, 1000, 3000, 5000); len(got) != 3 {
		t.Errorf("shown with user agents: %v", got)
	}
}
