package plan

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

func TestReadersWaitForTheResourceThatWritesTheirSecret(t *testing.T) {
	const reader = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: api},
		spec: {template: {spec: {containers: [{name: app, image: api, envFrom: [{secretRef: {name: login}}]}]}}}}`
	for _, c := range []struct {
		name, resource, spec, owners string
		waits                        bool
	}{
		{"its owner", "db", "", "{kind: Vault, name: db}", true},
		{"named in the spec", "db", "target: {name: login},", "", true},
		{"of the same name", "login", "", "", true},
		{"of the same name, with another owner", "login", "", "{kind: Other, name: login}", false},
		{"unrelated", "db", "", "", false},
	} {
		resource := func(version string) string {
			return named("example.com/v1", "Vault", c.resource, "spec: {"+c.spec+" version: "+version+"}")
		}
		api := strings.ReplaceAll(reader, "\t", " ")
		p := upgrade(t, []string{api, resource("a")}, []string{api, resource("b")})
		secret := func(password string) manifest.Set {
			return manifest.SetOf([]*manifest.Object{object(
				"{apiVersion: v1, kind: Secret, metadata: {name: login, ownerReferences: [" + c.owners + "]}, data: {password: " + password + "}}")})
		}
		p = p.WithNearby(Nearby{Objects: secret("b2xk")})
		steps := strings.Join(Describe(p.Steps()), "; ")
		want := "await vault/" + c.resource + "; apply deployment/api, with a roll if the data of secret/login has changed"
		if strings.Contains(steps, want) != c.waits {
			t.Errorf("%s: the steps are %s", c.name, steps)
		}
		for password, rolls := range map[string]bool{"b2xk": false, "bmV3": c.waits} {
			changes, _ := p.restamped(p.Changes[:1], secret(password))
			if stamp := manifest.TemplateAnnotation(changes[0].Wanted, manifest.ConfigAnnotation); (stamp == "release 2") != rolls {
				t.Errorf("%s: with the password %s, the stamp is %q", c.name, password, stamp)
			}
		}
	}
}
