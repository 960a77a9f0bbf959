package scaffold

import (
	"regexp"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/config"
)

func TestSyncSuitsTheProgramAndItsFiles(t *testing.T) {
	const (
		node       = "FROM node\nWORKDIR /app\nCOPY package*.json ./\nRUN npm ci\nCOPY . .\n"
		site       = "COPY site /usr/share/nginx/html\n"
		built      = "restart # a build step comes between a save and the files that the program reads"
		configured = "restart # the program reads its configuration only when it starts"
	)
	for _, test := range []struct{ dockerfile, container, want string }{
		{"FROM nginx:alpine\n" + site, "", "true"},
		{"FROM nginx\nCOPY nginx.conf /tmp/\nRUN nginx -t\n" + site + `CMD ["nginx", "-g", "daemon off;"]`, "", configured},
		{"FROM alpine\nRUN apk add nginx\n" + site + `CMD ["nginx", "-g", "daemon off;"]`, "", "true"},
		{"FROM php:8-apache\nCOPY . /var/www/html", "", "true"},
		{"FROM nginx\nCOPY . /etc/nginx", "", configured},
		{"FROM caddy\nCOPY Caddyfile /", "", configured},
		{"FROM nginx\n" + site + "CMD ./fill-in.sh && nginx", "", "restart"},
		{"FROM nginx\n" + site + "RUN gzip -r /usr/share/nginx", "", built},
		{node + "RUN npm run build\nFROM nginx\nCOPY --from=0 /app/dist /www\n" + site, "", built},
		{"FROM nginx\n" + site + "RUN --mount=target=/src make", "", built},
		{"FROM nginx\nCOPY site .", "", built},
		{node + "CMD npm start", "", "restart"},
		{node + "CMD npm run dev", "", "true"},
		{strings.Replace(node, "*.json", "*", 1) + "CMD npm run dev", "", "true"},
		{node + "CMD npm run loop", "", "restart"},
		{node + "CMD npm run preview", "", "restart"},
		{node + "CMD npm start", "command: [yarn, dev]", "true"},
		{node + "CMD npm run dev", "command: [node, a.js]", "restart"},
		{node + "ENTRYPOINT [\"npm\"]\nCMD [\"start\"]", "args: [run, dev]", "true"},
		{node + "CMD [\"run\", \"dev\"]\nENTRYPOINT [\"npm\"]", "", "true"},
		{node + "CMD nodemon\nFROM 0\nENTRYPOINT [\"node\"]", "", "restart"},
		{"FROM python\nCOPY . /app\nCMD uvicorn a:app --reload", "", "true"},
		{"FROM python\nCOPY . /app\nCMD flask --debug run --no-reload", "", "restart"},
		{"FROM golang\nCOPY . /src\nRUN go build\nFROM scratch\nCOPY --from=0 /a /a\nCMD /a", "", "restart"},
	} {
		r := propose(t, tree{
			"Dockerfile": test.dockerfile, "site/index.html": "",
			"package.json": `{"scripts": {"start": "node a.js", "dev": "npm run ui -- --host", "ui": "vite",
				"preview": "vite preview", "loop": "npm run loop"}}`,
			"k8s/a.yaml": strings.Replace(deployment("web", "my-shop"), "name: app,", strings.TrimPrefix(test.container+", name: app,", ","), 1),
		})
		same(t, test.dockerfile+" "+test.container, regexp.MustCompile(`sync: .*`).FindString(string(r.YAML)), "sync: "+test.want)
	}
}

func TestWhichImagesGetSync(t *testing.T) {
	r := propose(t, tree{
		"Dockerfile": "FROM me/base\n", "base/Dockerfile": anything,
		"k8s/a.yaml": deployment("a", "me/plain") + deployment("b", "me/synced") + deployment("c", "me/listed") +
			deployment("d", "me/unlisted") + strings.Replace(deployment("e", "me/job"), "apps/v1\nkind: Deployment", "batch/v1\nkind: Job", 1) +
			"---\n{apiVersion: v1, kind: Pod, metadata: {name: f}, spec: {containers: [{name: f, image: me/job}]}}",
		"skaffold.yaml": `
build:
  artifacts:
    - {image: me/base, context: base}
    - {image: me/plain}
    - {image: me/job}
    - {image: me/synced, sync: {}}
    - {image: me/listed, custom: {buildCommand: make, dependencies: {paths: [base]}}}
    - {image: me/unlisted, custom: {buildCommand: make}}
`,
	})
	restarts := map[string]bool{}
	for name, image := range r.config("").Images {
		if image.Sync.Enabled {
			restarts[name] = image.Sync.Restart
		}
	}
	same(t, "images", len(r.config("").Images), 6)
	same(t, "those with sync, and whether they restart", restarts, map[string]bool{"me/plain": true, "me/synced": true, "me/listed": true})
}

func TestSkaffoldsSyncSuitsTheProgramToo(t *testing.T) {
	const (
		copied = "FROM node\nWORKDIR /app\nCOPY src src\n"
		hook   = "hooks: {after: [{container: {command: [reload]}}]}"
	)
	for _, test := range []struct {
		dockerfile, sync string
		want             config.Sync
	}{
		{copied + "CMD nodemon", "infer: ['**']", config.Sync{Enabled: true}},
		{copied + "CMD node src", "infer: ['**/*.css']", config.Sync{Enabled: true, Restart: true}},
		{copied + "CMD node src", hook, config.Sync{Enabled: true, Run: "reload"}},
		{copied + "RUN npm run build", hook, config.Sync{Enabled: true, Run: "reload", Restart: true}},
		{copied + "FROM node\nCOPY --from=0 /app /app\nCMD nodemon", "infer: ['**']", config.Sync{Enabled: true, Restart: true}},
	} {
		r := propose(t, tree{
			"Dockerfile": test.dockerfile, "src/index.js": "", "k8s/a.yaml": deployment("a", "me/api"),
			"skaffold.yaml": "build: {artifacts: [{image: me/api, sync: {" + test.sync + "}}]}",
		})
		same(t, test.dockerfile+" "+test.sync, r.config("").Images["me/api"].Sync, test.want)
	}
}
