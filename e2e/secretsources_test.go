package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

func TestSecretsFromFilesAndCommands(t *testing.T) {
	t.Parallel()
	const pem, binary = "-----BEGIN KEY-----\nbm90IGEgcmVhbCBrZXk\n-----END KEY-----\n", "\x00\xfe\xff\n"
	runs := filepath.Join(t.TempDir(), "runs")
	countRuns := func() int {
		content, _ := os.ReadFile(runs)
		return len(content)
	}
	key, app, stranger := withKey(t, configOnlyApp(t))
	app.Configure(`secrets:
  tls:
    type: kubernetes.io/tls
    keys:
      tls.crt: {file: cert.pem}
      tls.key: {command: cat cert.pem}
      store: {file: store.enc}
      word: {command: "echo >>` + runs + `; echo from-${SHIPIT_ENV:-a}-command"}
hooks: {post: [{run: echo from-a-command}]}`)
	app.Write("store.enc", key.Encrypt("binary", binary))
	app.Commit("First")
	app.Run("up").Exits(1).Says("its command failed")
	app.Write("cert.pem", pem)

	app.In("k8s").Up().Says("post | ***").Omits("from-a-command")
	want := map[string]string{"tls.crt": pem, "tls.key": pem, "store": binary, "word": "from-a-command"}
	harness.Equal(t, "the values", secretData(app, "tls"), want)
	app.Must("show", "1", "--patch").Omits("cert.pem\n", "bm90IGEg")
	writeConfigMap(app, "page", "two")
	stranger.Up().Says("no key for store.enc", "the live ones are kept")
	app.Must("status").Prints("as release 2 left it", "matches release 2")
	app.Must("render").Prints("type: kubernetes.io/tls", "word: '***'").Omits("warning")
	app.Must("rollback")
	harness.Equal(t, "runs of the command in two deploys", countRuns(), 2)
	harness.Equal(t, "the values after a rollback", secretData(app, "tls"), want)
	harness.Equal(t, "the type", string(app.Secret("tls").Type), "kubernetes.io/tls")

	app.Replace("deploy.yaml", "type: kubernetes.io/tls", "# no type")
	app.Up()
	harness.Equal(t, "the type that deploy.yaml no longer states", string(app.Secret("tls").Type), "kubernetes.io/tls")
	app.Replace("deploy.yaml", "# no type", "type: Opaque")
	app.Run("up").Exits(1).Says("cannot change that to Opaque", "kubectl -n {{app}} delete secret tls")
	app.Kubectl("delete", "secret", "tls")
	app.Up()
	harness.Equal(t, "the new type", string(app.Secret("tls").Type), "Opaque")
	app.Must("status").Prints("as release 5 left it", "matches release 5")
}

func TestASecretsCommandPrompts(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace(apiYAML, "replicas: 1", "replicas: 0")
	app.Configure(`secrets: {keys: {keys: {A: {command: "printf 'Passphrase: ' >/dev/tty; read word </dev/tty; echo opened-$word"}, B: {file: b.txt}}}}`)
	app.Write("b.txt", "password\n")
	up := app.OnTerminal().Start("up")
	up.Await("Passphrase: ")
	up.Type("sesame\n")
	up.Wait().Exits(0).Prints("b.txt ends in a line break")
	harness.Equal(t, "the values", secretData(app, "keys"), map[string]string{"A": "opened-sesame", "B": "password\n"})
}
