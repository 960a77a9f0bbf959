package e2e

import (
	"crypto/rand"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

func TestRetentionKeepsWhatARollbackNeedsAndNoMore(t *testing.T) {
	t.Parallel()
	app := harness.Sample(t, "api")
	app.Replace(apiYAML, "replicas: 1", "replicas: 0")
	app.Configure("keep: 1\nhooks: {post: [{run: 'test -z \"$BREAK\"'}]}")
	app.Commit("Clean")
	// The neighbour is another app, which builds an image of the same name.
	neighbour := app.Elsewhere()
	neighbour.Replace("deploy.yaml", "name: {{app}}", "name: neighbour")
	neighbour.Replace(apiYAML, "  name: api", "  name: neighbour")
	neighbour.Replace(harness.Kustomization, "name: settings", "name: theirs")
	neighbour.Edit("api", "theirs")
	theirs := app.Name + "/api:" + neighbour.Commit("Theirs")
	neighbour.Up()

	var refs, manifests []string
	deploy := func(status int, env ...string) {
		t.Helper()
		var result struct {
			Images []struct{ Ref, Digest string }
		}
		app.With(env...).Run("up", "-o", "json").Exits(status).JSON(&result)
		refs, manifests = append(refs, result.Images[0].Ref), append(manifests, strings.TrimPrefix(result.Images[0].Digest, "sha256:"))
		app.Edit("api", rand.Text())
	}
	deploy(0)
	deploy(0)
	deploy(0)
	deploy(1, "BREAK=1")
	deploy(1, "BREAK=1")

	// What stays is the last healthy clean release, the last healthy one, and the current one.
	expect := func(kept ...int) {
		t.Helper()
		images, stored := []string{theirs}, ""
		for _, number := range kept {
			images = append(images, refs[number-1])
		}
		slices.Sort(images)
		harness.Check(t, filepath.WalkDir(app.Cache, func(path string, _ fs.DirEntry, err error) error { stored += path + "\n"; return err }))
		places := map[string]string{"the local store": stored}
		for _, node := range harness.Nodes {
			harness.Equal(t, node+"'s images", app.NodeImages(node), images)
			harness.Eventually(t, node+" to free the removed images", func() bool {
				places[node] = harness.Ctr(t, node, "content", "list", "-q")
				return len(slices.DeleteFunc(slices.Clone(manifests), func(m string) bool { return !strings.Contains(places[node], m) })) <= len(kept)
			})
		}
		for place, blobs := range places {
			for i, manifest := range manifests {
				harness.Equal(t, place+" has the content of "+refs[i], strings.Contains(blobs, manifest), slices.Contains(kept, i+1))
			}
		}
	}
	expect(1, 3, 5)
	harness.Matches(t, "snapshots", app.Git("for-each-ref", "--format=%(refname)", "refs/shipit"), `\S+/3\n\S+/5`)
	harness.Matches(t, "the clean image's labels", harness.Ctr(t, "node1", "images", "list", "name==docker.io/"+refs[0]), `(?s).*pinned=pinned.*`)
	harness.Equal(t, "releases", releaseStatuses(app), "healthy healthy healthy failed failed")
	app.Run("rollback", "2").Exits(1).Says("release 2 is no longer kept", "1, 3, 5")
	app.Git("gc", "-q", "--prune=now")
	app.Run("show", "2", "--patch").Exits(1).Says("no longer kept")

	app.Must("rollback", "1")
	expect(1)
	app.Must("down", "--yes")
	expect()
	harness.Equal(t, "snapshots after down", app.Git("for-each-ref", "refs/shipit"), "")
	harness.Equal(t, "the app's records", app.Kubectl("get", "secrets,leases", "-l", "shipit-k8s.github.io/app="+app.Name, "-o", "name"), "")
	neighbour.Must("status").Prints("the cluster is as release 1 left it")
}
