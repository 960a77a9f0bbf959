package config

import (
	"strings"
	"testing"
)

func TestServerIsAContext(t *testing.T) {
	const app = "name: shop\noverlay: k8s\n"
	for text, want := range map[string]string{
		"server: pi@home":                                     "ssh://pi@home",
		"server: ssh://pi@home:2222":                          "ssh://pi@home:2222",
		"server: 'pi@[fd00::1]'":                              "ssh://pi@[fd00::1]",
		"server: home\nssh: {user: pi, port: 2222}":           "ssh://pi@home:2222",
		"server: root@home:22\nssh: {user: pi, port: 2222}":   "ssh://root@home:22",
		"server: ${NO_SUCH_VARIABLE:-}\nkubeContext: my-kind": "my-kind",
	} {
		equal(t, must(resolve(t, app+text, "")).KubeContext, want)
	}
	for text, want := range map[string]string{
		"server: pi@home\nkubeContext: home": "cannot both be set",
		"server: https://192.168.1.10:6443":  "must be an ssh destination",
		"server: pi:hunter2@home":            "must be an ssh destination",
		"server: ssh pi@home":                "must be an ssh destination",
		"server: pi@":                        "must be an ssh destination",
	} {
		_, err := resolve(t, app+text, "")
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
