package rollout

import (
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"

	"github.com/shipit-k8s/shipit/internal/node/mirrorname"
)

func TestImagesChangedByAdmission(t *testing.T) {
	ours, other := digest.FromString("ours"), digest.FromString("other")
	mirrored := func(id digest.Digest) func(*app) {
		return func(a *app) {
			a.pod.Spec.Containers[0].Image, a.pod.Status.ContainerStatuses[0].ImageID = "mirror.lan/pause:1", "mirror.lan/pause@"+id.String()
		}
	}
	for name, c := range map[string]struct {
		change         func(*app)
		built, healthy bool
		says           string
	}{
		"a third party's, mirrored": {change: mirrored(other), healthy: true, says: "to mirror.lan/pause:1"},
		"built, mirrored":           {change: mirrored(ours), built: true, healthy: true, says: "to mirror.lan/pause:1"},
		"built, replaced":           {change: mirrored(other), built: true, says: "which is not the image that was built"},
		"built, missing": {change: func(a *app) {
			mirrored("")(a)
			a.pod.Status.ContainerStatuses[0].ImageID = ""
			a.waitFor("ErrImageNeverPull", "")
		},
			built: true, says: "rewrote the image of container app from " + busybox},
		"in the template": {change: func(a *app) {
			mirrored(other)(a)
			a.target.Template.Spec.Containers[0].Image, a.target.Images = "mirror.lan/pause:1", map[string]string{"app": busybox}
		}, built: true, says: "which is not the image that was built"},
		"always pulled": {change: func(a *app) {
			a.pod.Spec.Containers[0].ImagePullPolicy = corev1.PullAlways
			a.waitFor("ErrImagePull", "pull access denied")
		}, built: true, says: "from Never to Always"},
		"injected": {change: func(a *app) {
			a.pod.Spec.Containers[0].Name, a.pod.Status.ContainerStatuses[0].Name = "proxy", "proxy"
			a.waitFor("ErrImagePull", "not found")
		}, says: "injected container proxy"},
	} {
		a, built := newApp("api"), map[string][]digest.Digest{}
		c.change(a)
		if c.built {
			built[busybox] = []digest.Digest{ours}
		}
		v := examine(a.target, snapshotOf(epoch, a), built)
		if v.healthy() != c.healthy || !strings.Contains(v.detail(), c.says) || !c.healthy && strings.Contains(v.worst().advice, "shipit up") {
			t.Errorf("%s: healthy %t, %q, %+v", name, v.healthy(), v.detail(), v.worst())
		}
	}
}

func TestPodsThatADeployDidNotComeToAreNotBlamedOnAdmission(t *testing.T) {
	old, built := digest.FromString("old"), digest.FromString("built")
	shared := func(content digest.Digest, tag string) string {
		return mirrorname.Repository("shop/api", content) + ":" + tag
	}
	for _, c := range [][2]string{
		{"shop/api:1", "shop/api:2"},
		{shared(old, "1"), shared(built, "2")},
		{shared(old, "1"), shared(built, "1")},
		{"shop/api:1", shared(built, "1")},
		{shared(old, "1"), "shop/api:2"},
	} {
		a, running, wanted := newApp("api"), c[0], c[1]
		a.pod.Spec.Containers[0].Image, a.pod.Status.ContainerStatuses[0].ImageID = running, old.String()
		a.target.Template.Spec.Containers[0].Image, a.target.Images, a.target.Changed = running, map[string]string{"app": wanted}, false
		if v := examine(a.target, snapshotOf(epoch, a), map[string][]digest.Digest{wanted: {built}}); !v.healthy() {
			t.Errorf("%s in place of %s: %s", running, wanted, v.detail())
		}
	}
}
