package overlay

import (
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/internal/testkit/sopstest"
)

func TestLoadDecryptsOrFails(t *testing.T) {
	key := sopstest.NewKey(t)
	files := tree{"kustomization.yaml": "components: [part]\n"}
	files["part/kustomization.yaml"] = "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nsecretGenerator: [{name: token, envs: [token.env]}]\n"
	files["part/token.env"] = key.Encrypt("dotenv", "TOKEN=hunter2\n")
	dir := files.write(t)

	t.Setenv("SOPS_AGE_KEY_FILE", key.File)
	o := load(t, dir)
	objects, err := o.Objects(t.Context(), nil)
	check(t, err)
	equal(t, objects[0].Object["data"], any(map[string]any{"TOKEN": "aHVudGVyMg=="}))

	// A program that uses this package would deploy placeholders.
	t.Setenv("SOPS_AGE_KEY_FILE", sopstest.NewKey(t).File)
	if _, err := Load(t.Context(), dir+"/part", nil); err == nil || !strings.Contains(err.Error(), "no key for") {
		t.Errorf("got %v", err)
	}
}
