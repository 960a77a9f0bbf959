package harness

import (
	"os"
	"path/filepath"
	"strings"
)

// Path is the absolute path of one of the app's files.
func (a *App) Path(name string) string { return filepath.Join(a.Dir, name) }

// Read returns a file's content.
func (a *App) Read(name string) string {
	a.t.Helper()
	data, err := os.ReadFile(a.Path(name))
	Check(a.t, err)
	return string(data)
}

// Write creates or replaces a file, and creates its folder.
func (a *App) Write(name, content string) {
	a.t.Helper()
	Check(a.t, os.MkdirAll(filepath.Dir(a.Path(name)), 0o755))
	Check(a.t, os.WriteFile(a.Path(name), []byte(a.expand(content)), 0o644))
}

// Append adds lines to a file.
func (a *App) Append(name, lines string) {
	a.t.Helper()
	a.Write(name, a.Read(name)+strings.TrimSuffix(lines, "\n")+"\n")
}

// Replace changes the first occurrence of old, which must be there.
func (a *App) Replace(name, old, replacement string) {
	a.t.Helper()
	before, after, found := strings.Cut(a.Read(name), a.expand(old))
	if !found {
		a.t.Fatalf("%s does not contain %q:\n%s", name, old, before)
	}
	a.Write(name, before+replacement+after)
}

// Remove deletes a file or folder, which must be there.
func (a *App) Remove(name string) {
	a.t.Helper()
	_, err := os.Lstat(a.Path(name))
	Check(a.t, err)
	Check(a.t, os.RemoveAll(a.Path(name)))
}

// Edit sets the page that a sample's service serves.
func (a *App) Edit(service, page string) {
	a.t.Helper()
	a.Write("services/"+service+"/src/index.html", page+"\n")
}

// Configure adds top-level keys to deploy.yaml.
func (a *App) Configure(yaml string) {
	a.t.Helper()
	a.Append("deploy.yaml", yaml)
}

// Kustomization is the file of a sample that lists its manifests and generates the ConfigMap "settings".
const Kustomization = "k8s/base/kustomization.yaml"

// AddManifest writes a sample's k8s/base/NAME.yaml and lists it in the kustomization.
func (a *App) AddManifest(name, yaml string) {
	a.t.Helper()
	a.Write("k8s/base/"+name+".yaml", yaml)
	a.Replace(Kustomization, "resources:\n", "resources:\n  - "+name+".yaml\n")
}

// DropManifest undoes AddManifest, or drops a service's Deployment.
func (a *App) DropManifest(name string) {
	a.t.Helper()
	a.Remove("k8s/base/" + name + ".yaml")
	a.Replace(Kustomization, "  - "+name+".yaml\n", "")
}

// PodSpec adds fields, one for each line, to the pod of a sample's service: "nodeName: node1".
func (a *App) PodSpec(service string, lines ...string) {
	a.t.Helper()
	const anchor = "      containers:\n"
	a.Replace("k8s/base/"+service+".yaml", anchor, indent(6, lines)+anchor)
}

// Container adds fields, one for each line, to the container of a sample's service.
func (a *App) Container(service string, lines ...string) {
	a.t.Helper()
	const anchor = "        - name: app\n"
	a.Replace("k8s/base/"+service+".yaml", anchor, anchor+indent(10, lines))
}

func indent(width int, lines []string) string {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(strings.Repeat(" ", width) + line + "\n")
	}
	return text.String()
}

// Git runs git and returns its output.
func (a *App) Git(args ...string) string {
	a.t.Helper()
	return a.Exec("git", args...)
}

// Commit commits everything, in a new repository if there is none, and returns Head.
func (a *App) Commit(subject string) string {
	a.t.Helper()
	if _, err := a.try("git", "rev-parse", "--git-dir"); err != nil {
		a.Git("init", "-q", "-b", "main")
		a.Git("config", "user.name", "Sample")
		a.Git("config", "user.email", "sample@example.com")
	}
	a.Git("add", "-A")
	a.Git("commit", "-q", "--allow-empty", "-m", subject)
	return a.Head()
}

// Head is the current commit, in the seven characters of a tag.
func (a *App) Head() string {
	a.t.Helper()
	return a.Git("rev-parse", "HEAD")[:7]
}
