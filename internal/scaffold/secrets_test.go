package scaffold

import (
	"strings"
	"testing"
)

const readsSecret = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: api}\n" +
	"spec: {template: {spec: {containers: [{name: app, image: me/api, envFrom: [{secretRef: {name: app}}]}]}}}\n"

// These have the form of SOPS's output. init never decrypts them.
const (
	ciphertext = "ENC[AES256_GCM,data:YQ==,iv:Yg==,tag:Yw==,type:str]"
	sopsYAML   = "sops:\n  mac: " + ciphertext + "\n  version: 3.9.0\n"
	sopsDotenv = "TOKEN=" + ciphertext + "\nsops_mac=" + ciphertext + "\nsops_version=3.9.0\n"
	sopsSecret = "apiVersion: v1\nkind: Secret\nmetadata: {name: app}\nstringData:\n  TOKEN: " + ciphertext + "\n" + sopsYAML
)

func TestTheEnvFileOfASecretIsKeptOutOfImages(t *testing.T) {
	for name, test := range map[string]struct {
		files tree
		want  []Ignore
	}{
		"the whole context":         {tree{}, []Ignore{{".dockerignore", ".env"}}},
		"a pattern":                 {tree{"Dockerfile": "FROM a\nCOPY .e* /\n"}, []Ignore{{".dockerignore", ".env"}}},
		"a bind mount":              {tree{"Dockerfile": "FROM a\nRUN --mount=target=/src make\n"}, []Ignore{{".dockerignore", ".env"}}},
		"an exception":              {tree{".dockerignore": ".*\n!.env\n"}, []Ignore{{".dockerignore", ".env"}}},
		"the Dockerfile's own file": {tree{".dockerignore": ".env\n", "Dockerfile.dockerignore": ""}, []Ignore{{"Dockerfile.dockerignore", ".env"}}},
		"a folder": {
			tree{"Dockerfile": "FROM a\nCOPY conf /\n", "conf/app[1].env": "A=b\n", ".dockerignore": "*.env\n"},
			[]Ignore{{".dockerignore", `conf/app\[1].env`}},
		},
		"already ignored":   {tree{".dockerignore": "**/.env*\r\n"}, nil},
		"not copied":        {tree{"Dockerfile": "FROM a\nCOPY src /\n", "src/a": ""}, nil},
		"an unused stage":   {tree{"Dockerfile": "FROM a AS one\nCOPY . .\nFROM b\n"}, nil},
		"copied by name":    {tree{"Dockerfile": "FROM a\nCOPY . .\nCOPY ./.env /\n"}, nil},
		"encrypted already": {tree{".env": sopsDotenv}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := propose(t, tree{"Dockerfile": anything, ".env": "TOKEN=a\n", "k8s/a.yaml": readsSecret}.with(test.files))
			same(t, "secrets", len(r.config("").Secrets), 1)
			same(t, "lines to add", r.Ignores, test.want)
		})
	}
}

func TestAnEncryptedFileBecomesTheEnvFile(t *testing.T) {
	for name, content := range map[string]string{
		"secrets.enc.env": sopsDotenv, "conf/.env.sops": sopsDotenv, "secrets.enc": sopsDotenv,
		"conf/vault.yaml":  "TOKEN: " + ciphertext + "\n" + sopsYAML,
		"secrets.enc.json": `{"TOKEN": "` + ciphertext + `", "sops": {"mac": "` + ciphertext + `"}}`,
	} {
		c := propose(t, tree{"k8s/a.yaml": readsSecret, ".env": "TOKEN=local\n", name: content}).config("")
		same(t, "envFile", c.Secrets["app"].EnvFile, c.Dir+"/"+name)
	}
}

func TestEncryptedManifestsAreDeployed(t *testing.T) {
	opaque := "apiVersion: " + ciphertext + "\nkind: " + ciphertext + "\nmetadata:\n  name: " + ciphertext + "\n" + sopsYAML
	for want, files := range map[string]tree{
		"k8s":                 {"k8s/secret.enc.yaml": opaque, "k8s/other.yaml": object("Service", "api")},
		"k8s k8s/secret.yaml": {"k8s/secret.yaml": sopsSecret, "k8s/kustomization.yaml": "resources: [a.yaml]\n"},
		"k8s secrets":         {"secrets/app.sops.yaml": sopsSecret},
	} {
		r := propose(t, files.with(tree{"k8s/a.yaml": readsSecret, ".env": "TOKEN=local\n"}))
		same(t, "sources", r.sources()[""], want)
		same(t, "secrets", len(r.config("").Secrets), 0)
		same(t, "the file is called left out", strings.Contains(strings.Join(r.Guesses, "\n"), "left out"), false)
	}
}

func TestEncryptedValuesGoToTheirEnvironment(t *testing.T) {
	const values = "auth:\n  password: " + ciphertext + "\n" + sopsYAML
	r := propose(t, chartTree("shop", deployment("api", "nginx")+`# {{ required "no password" .Values.auth.password | quote }}`).with(tree{
		"shop/values-dev.yaml": "replicas: 1\n", "shop/values-prod.yaml": "replicas: 2\n",
		"shop/secrets.yaml": values, "shop/secrets.production.yaml": values, "ansible/vault.yaml": "root: " + ciphertext + "\n" + sopsYAML,
	}))
	same(t, "sources", r.sources(), map[string]string{
		"default": "dev", "dev": "shop=shop+values-dev.yaml+secrets.yaml",
		"prod": "shop=shop+values-prod.yaml+secrets.yaml+secrets.production.yaml",
	})
	same(t, "warnings", r.Warnings, nil)
	r.wantText("doubts", r.Doubts, "a chart's values: ansible/vault.yaml")
}
