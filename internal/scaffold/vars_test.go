package scaffold

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestPlaceholdersBecomeVars(t *testing.T) {
	files := tree{
		"api/Dockerfile": "FROM scratch", "web/Dockerfile": "FROM scratch",
		"site.env": "DOMAIN=shop.lan\nNODE_IP=10.0.0.1", ".env.example": "DOMAIN=x\nNODE_IP=x",
		"k8s/app.yaml": deployment("api", "${REGISTRY}/api:${TAG}") + deployment("web", "${WEB_IMAGE}") +
			deployment("worker", "${WEB_IMAGE}") + `---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {externalName: "${DOMAIN}", externalIPs: [<node-ip>], clusterIP: "${IP:-None}"}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {level: "${LEVEL}", script: "echo ${A}\necho ${B}"}}`,
	}
	vars := func(r result) map[string]string {
		texts := map[string]string{}
		for name, v := range r.config("").Vars {
			texts[name] = v.Text
		}
		return texts
	}
	want := map[string]string{
		"DOMAIN": "${DOMAIN}", "node-ip": "${NODE_IP}", "IP": "${IP:-}", "REGISTRY": "my-shop", "WEB_IMAGE": "my-shop/web",
	}
	r := propose(t, files)
	same(t, "vars", vars(r), want)
	same(t, "varsFile", filepath.Base(r.config("").VarsFile), "site.env")
	same(t, "images", r.images(""), map[string]string{"my-shop/api": ". api/Dockerfile", "my-shop/web": ". web/Dockerfile"})
	r.wantText("doubts", r.Doubts, "if a script is to replace LEVEL in")
	r.wantText("doubts", r.Doubts, "web, worker all have ${WEB_IMAGE}")

	files["deploy.sh"] = "envsubst <k8s/app.yaml | kubectl apply -f -"
	want["LEVEL"] = "${LEVEL}"
	r = propose(t, files)
	same(t, "vars with envsubst", vars(r), want)
	r.wantText("doubts", r.Doubts, "give DOMAIN, LEVEL, NODE_IP a value")
}

func TestPlaceholdersForSedBecomeVars(t *testing.T) {
	r := propose(t, tree{
		"Dockerfile": "FROM scratch",
		"k8s/app.yaml": deployment("web", "__IMAGE__") +
			"---\n{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {externalName: www.__DOMAIN__}}",
	})
	same(t, "DOMAIN", r.config("").Vars["DOMAIN"].Text, "${DOMAIN}")
	same(t, "IMAGE", r.config("").Vars["IMAGE"].Text, "my-shop/web")
	same(t, "images", r.images(""), map[string]string{"my-shop/web": ". Dockerfile"})
	same(t, "warnings", r.Warnings, nil)
}

func TestVarsFollowTheDeployScript(t *testing.T) {
	const manifest = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {
		"level": "${LEVEL}", "one.sh": "rm ${FILE}", "loop": "for F in *; do rm ${F}; done", "two": "X=1\ncurl $DOMAIN/${X}"}}`
	const apply = " <k8s/a.yaml | kubectl apply -f -\n"
	for script, want := range map[string]string{
		"export DOMAIN=a.lan\nX=2\nenvsubst '$DOMAIN'" + apply:                     "DOMAIN=${DOMAIN:-a.lan}",
		"X=2\nDOMAIN=${1:-a.lan} envsubst" + apply:                                 "DOMAIN=${DOMAIN:-a.lan} LEVEL=${LEVEL}",
		"f() { envsubst; }\nLEVEL=3\nexport LEVEL DOMAIN=$(hostname)\nf" + apply:   "DOMAIN=${DOMAIN} LEVEL=${LEVEL:-3}",
		"set -a\nif x; then LEVEL=1; else LEVEL=2; fi\nDOMAIN=a\nenvsubst" + apply: "DOMAIN=${DOMAIN:-a} LEVEL=${LEVEL}",
		"export DOMAIN=me:hunter2@a.lan\nenvsubst '${DOMAIN}'" + apply:             "DOMAIN=${DOMAIN}",
		"export DOMAIN=a.lan\nenvsubst </etc/nginx/template # in docker":           "",
	} {
		r := propose(t, tree{"k8s/a.yaml": manifest, "k8s/b.yaml": deployment("web", "nginx"), "deploy.sh": script})
		var got []string
		for name, v := range r.config("").Vars {
			got = append(got, name+"="+v.Text)
		}
		slices.Sort(got)
		same(t, script, strings.Join(got, " "), want)
	}
}

func TestADefaultWithNoColonIsNoPartOfTheName(t *testing.T) {
	r := propose(t, tree{"k8s/a.yaml": deployment("web", "nginx") +
		"---\n{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {externalName: '${DOMAIN-x}'}}"})
	same(t, "vars", slices.Collect(maps.Keys(r.config("").Vars)), []string{"DOMAIN"})
	r.wantText("warnings", r.Warnings, "write ${DOMAIN:-x} there")
}

func TestFlowStyleIsReadLikeAnyOther(t *testing.T) {
	r := propose(t, tree{
		"k8s/a.yaml":    `{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: nginx}]}}`,
		"k8s/b.yaml":    `{apiVersion: v1, kind: Service, metadata: {name: a}, spec: {externalName: ${UNQUOTED}}}`,
		"k8s/argo.yaml": `{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {name: a}}`,
	})
	same(t, "sources", r.sources()[""], "k8s/a.yaml k8s/b.yaml")
	r.wantText("warnings", r.Warnings, "k8s/b.yaml does not render")
}
