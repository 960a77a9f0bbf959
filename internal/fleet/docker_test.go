package fleet_test

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"testing"

	"github.com/shipit-k8s/shipit/internal/fleet"
	"github.com/shipit-k8s/shipit/internal/fleet/nodetest"
	"github.com/shipit-k8s/shipit/internal/labtest"
)

const dockerSocket = "/run/docker.sock"

func engine(t *testing.T, method, path string, body []byte) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("unix", dockerSocket)
	}}}
	request, err := http.NewRequest(method, "http://docker"+path, bytes.NewReader(body))
	must(t, err)
	if json.Valid(body) {
		request.Header.Set("Content-Type", "application/json")
	}
	response, err := client.Do(request)
	must(t, err)
	defer func() { _ = response.Body.Close() }()
	if answer, _ := io.ReadAll(response.Body); response.StatusCode >= 300 {
		t.Fatalf("%s %s: %s", method, path, answer)
	}
}

// The nodes imitate kind's, which has a relay, and k3d's, which has only busybox and ctr: each is a
// container that has a real containerd's socket. Other tests replace the engine, hence the name.
func TestDisruptViaDocker(t *testing.T) {
	labtest.Disruptive(t)
	t.Setenv("DOCKER_HOST", "unix://"+dockerSocket)
	if _, err := os.Stat("/run/docker.pid"); err != nil {
		nodetest.Output(t, exec.Command(labtest.Script(), "docker", "debian"))
	}
	var root bytes.Buffer
	archive, busybox := tar.NewWriter(&root), program(t, "busybox")
	must(t, archive.WriteHeader(&tar.Header{Name: "bin/sh", Mode: 0o755, Size: int64(len(busybox))}))
	_, err := archive.Write(busybox)
	must(t, err)
	must(t, archive.Close())
	image := "node-" + unique()
	engine(t, "POST", "/images/create?fromSrc=-&repo="+image, root.Bytes())
	t.Cleanup(func() { engine(t, "DELETE", "/images/"+image, nil) })

	for _, c := range []struct{ name, provider, tool string }{{"kind", "kind://docker/test/", "buildctl"}, {"k3d", "k3s://", "ctr"}} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			m, name := nodetest.NewNode(t, "2.4"), c.name+"-"+unique()
			tool, err := exec.LookPath(c.tool)
			must(t, err)
			container, err := json.Marshal(map[string]any{"Image": image, "Cmd": []string{"/bin/sh", "-c", "sleep 600"}, "HostConfig": map[string]any{
				"NetworkMode": "none", "Binds": []string{m.Dir + "/socket:/run/containerd", tool + ":/bin/" + c.tool + ":ro"},
			}})
			must(t, err)
			engine(t, "POST", "/containers/create?name="+name, container)
			t.Cleanup(func() { engine(t, "DELETE", "/containers/"+name+"?force=true", nil) })
			engine(t, "POST", "/containers/"+name+"/start", nil)

			tg := target{opts: fleet.Options{Owner: unique(), CacheDir: t.TempDir()}, node: nodeObject(name, ""), ctr: m.Ctr}
			tg.node.Spec.ProviderID = c.provider + name
			suite(t, tg, "docker exec "+name+", "+c.tool)

			tg.node.Name += "-absent"
			_, err = tg.tryReach(t)
			wantError(t, err, "No such container", "set `via`")
		})
	}
}
