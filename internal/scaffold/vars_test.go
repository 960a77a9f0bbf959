package scaffold

import (
	"path/filepath"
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
