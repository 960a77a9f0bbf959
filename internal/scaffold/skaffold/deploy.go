package skaffold

import (
	"cmp"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"

	"github.com/shipit-k8s/shipit/internal/config"
)

// Manifest is a file that is applied, or the folder of a kustomization.
type Manifest struct {
	// Key is nil for a file that Skaffold applies because the config names none.
	Key             *Key
	Path, Namespace string
	Kustomize       bool
}

// Port is a port to forward. Local is 0 for any free port.
type Port struct {
	Key                *Key
	Kind, Name, Remote string
	Local              int
}

// deploy reads what a config applies. Before version 3, the manifests were under deploy as well.
func (r *reader) deploy(config *node) {
	manifests, deploy := config.get("manifests"), config.get("deploy")
	kubectl, kustomize := deploy.get("kubectl"), cmp.Or(manifests.get("kustomize"), deploy.get("kustomize"))
	namespace := kubectl.get("defaultNamespace").setting()
	r.Namespace = cmp.Or(r.Namespace, namespace)
	files := slices.Concat(manifests.get("rawYaml").items(), kubectl.get("manifests").items())
	for _, n := range files {
		if pattern := n.path(config.dir()); pattern != "" && !r.addFiles(n.key(), pattern, namespace) {
			n.mark("no manifest is on disk at this path")
		}
	}
	if kustomize != nil {
		r.kustomizations(kustomize, config.dir(), cmp.Or(kustomize.get("defaultNamespace").setting(), namespace))
	}
	others := cmp.Or(kustomize, manifests.get("helm", "kpt"), deploy.get("helm", "kpt", "docker", "cloudrun"))
	if len(files) == 0 && others == nil && len(r.configs) == 1 { // Skaffold has this default only for a lone config
		r.addFiles(nil, filepath.Join(config.dir(), "k8s", "*.yaml"), namespace)
	}
	for _, section := range []*node{manifests, deploy} {
		for _, n := range section.get("helm").get("releases").items() {
			r.release(n)
		}
	}
	for _, n := range manifests.get("hooks").get("before").items() {
		r.hostHook(n.get("host"), Prepare, nil)
	}
	for _, name := range deployers {
		r.deployHooks(deploy.get(name).get("hooks"))
	}
	r.settings(deploy)
}

func (r *reader) settings(deploy *node) {
	if n := deploy.get("kubeContext"); r.KubeContext == "" {
		r.KubeContext = escaped(n.text())
	} else if n != nil && escaped(n.text()) != r.KubeContext {
		n.mark("an environment has one context, which another config has set")
	}
	deadline := deploy.get("statusCheckDeadlineSeconds")
	if seconds, err := strconv.Atoi(deadline.text()); err != nil {
		deadline.mark("this is no number")
	} else {
		r.TimeoutSeconds = max(r.TimeoutSeconds, seconds)
	}
}

// addFiles adds the manifests that a pattern matches, and those below a folder that it matches.
func (r *reader) addFiles(key *Key, pattern, namespace string) (found bool) {
	matches := []string{pattern}
	if !exists(pattern) {
		matches, _ = filepath.Glob(pattern) // a bad pattern matches nothing
	}
	for _, match := range matches {
		_ = filepath.WalkDir(match, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(path)) {
				r.addManifest(Manifest{Key: key, Path: path, Namespace: namespace})
				found = true
			}
			return nil
		})
	}
	return found
}

func (r *reader) kustomizations(kustomize *node, dir, namespace string) {
	add := func(n *node, path string) {
		if slices.ContainsFunc(konfig.RecognizedKustomizationFileNames(), func(name string) bool {
			return exists(filepath.Join(path, name))
		}) {
			r.addManifest(Manifest{Key: n.key(), Path: path, Namespace: namespace, Kustomize: true})
		} else {
			n.mark("no kustomization is on disk at this path")
		}
	}
	paths := kustomize.get("paths").items()
	if one := kustomize.get("path", "kustomizePath"); one != nil {
		paths = append(slices.Clip(paths), one)
	}
	for _, n := range paths {
		if path := n.path(dir); path != "" {
			add(n, path)
		}
	}
	if len(paths) == 0 {
		add(kustomize, dir)
	}
}

func (r *reader) addManifest(m Manifest) {
	at := slices.IndexFunc(r.Manifests, func(other Manifest) bool { return other.Path == m.Path })
	if at < 0 {
		r.Manifests = append(r.Manifests, m)
	} else if r.Manifests[at].Namespace != m.Namespace {
		m.Key.Mark("an environment applies a file once, and another config applies this one in another namespace")
	}
}

func (r *reader) ports(pipeline *node) {
	for _, n := range pipeline.get("portForward").items() {
		port := Port{Key: n.key(), Kind: strings.ToLower(n.get("resourceType").text()), Remote: n.get("port").text()}
		name, _ := n.get("resourceName").template()
		port.Name = name.join(unchanged)
		n.get("namespace").text() // shipit finds the target by its name, in any namespace of the app
		if _, err := config.ParsePort("", port.Remote); err != nil || port.Name == "" || name.hasVariables() {
			n.drop("init cannot tell which port or object this names")
			continue
		}
		if address := n.get("address"); !slices.Contains([]string{"", "127.0.0.1", "localhost"}, address.text()) {
			address.mark("shipit listens only on loopback")
		}
		local, _ := strconv.ParseUint(cmp.Or(n.get("localPort").text(), port.Remote), 10, 16) // a name gives 0
		port.Local = int(local)
		if slices.ContainsFunc(r.Ports, func(other Port) bool { return Same(other, port) }) {
			continue
		}
		// Skaffold takes another port if it cannot have this one.
		taken := slices.ContainsFunc(r.Ports, func(other Port) bool { return other.Local == port.Local })
		if taken || port.Local < 1024 && n.get("localPort") == nil {
			port.Local = 0
			n.get("localPort").mark("another entry has this port, so shipit takes any free one")
		}
		r.Ports = append(r.Ports, port)
	}
}
