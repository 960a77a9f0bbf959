package target

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/files/realpath"
)

const (
	// parentVariable holds a parent as JSON, for a shipit that a hook, a task or a command of `secrets:` starts.
	parentVariable = "SHIPIT_PARENT"
	parentVersion  = 1
	// givenKubeconfig holds the KUBECONFIG that the script started with. If the two differ, the script chose a cluster.
	givenKubeconfig = "SHIPIT_KUBECONFIG"
	// maxNesting ends a loop, such as that of a prepare hook which runs `shipit build`.
	maxNesting = 8
)

// parent is what the shipit that started a script acts on.
type parent struct {
	Version     int    `json:"version"`
	Depth       int    `json:"depth"`
	File        string `json:"file"`
	App         string `json:"app"`
	Environment string `json:"environment"`
	// NamespaceFlag is its -n. Without that flag, the same file and context give the same namespace.
	NamespaceFlag string `json:"namespaceFlag"`
	// Context is the context in use, and StatedContext is deploy.yaml's kubeContext.
	Context       string `json:"context"`
	StatedContext string `json:"statedContext"`
	// Kubeconfigs are the user's own files. A hook's KUBECONFIG is a copy that has only one context.
	Kubeconfigs []string `json:"kubeconfigs"`
}

// ScriptVariables are the variables for a script on this machine, which make shipit act on this app there.
func (a *App) ScriptVariables() map[string]string {
	outer, _ := readParent() // Inherit has reported any error
	p := parent{
		Version: parentVersion, Depth: outer.Depth + 1,
		File: a.Config.File, App: a.Config.Name, Environment: a.Config.Environment, NamespaceFlag: a.Options.Namespace,
		Context: a.Options.contextFor(a.Config), StatedContext: a.Config.KubeContext,
	}
	cluster, err := a.Cluster()
	if err == nil {
		p.Context = cluster.Context
	}
	for _, file := range kube.Files(a.Options.Kubeconfig) {
		if absolute, err := filepath.Abs(file); err == nil && file != "" {
			p.Kubeconfigs = append(p.Kubeconfigs, absolute)
		}
	}
	encoded, _ := json.Marshal(p) // strings and numbers cannot fail
	variables := map[string]string{
		"SHIPIT_APP": p.App, "SHIPIT_ENV": p.Environment,
		parentVariable: string(encoded), givenKubeconfig: os.Getenv("KUBECONFIG"),
	}
	if err == nil && cluster.Node() != nil {
		// kubectl names its cache after the port, which is another in each run, and later perhaps another cluster's.
		variables["KUBECACHEDIR"] = os.DevNull
	}
	return variables
}

// readParent returns the zero parent outside a script.
func readParent() (p parent, err error) {
	text := os.Getenv(parentVariable)
	if text == "" {
		return parent{}, nil
	}
	if json.Unmarshal([]byte(text), &p) != nil || p.Version != parentVersion {
		return parent{}, fmt.Errorf("%s was not set by this version of shipit, so the app and environment are unknown\n"+
			"  use one version of shipit inside and outside hooks and tasks", parentVariable)
	}
	return p, nil
}

// Inherit fills in the options that a command inside a hook, a task or a command of `secrets:` leaves out.
// It also returns the value that KUBECONFIG must have, or "" if that is to stay as it is.
func (o Options) Inherit() (_ Options, kubeconfig string, err error) {
	p, err := readParent()
	if err != nil || p.Version == 0 {
		return o, "", err
	}
	if p.Depth >= maxNesting {
		return o, "", fmt.Errorf("hooks or tasks of %s have started shipit %d levels deep, which looks like a loop\n"+
			"  `up`, `diff`, `build` and `dev` run the prepare hooks, so those hooks cannot call them", p.App, p.Depth)
	}
	if o.File == "" && (o.App == p.App || o.App == "" && !p.inAnotherProject()) {
		o.File = p.File
	}
	chosen, err := p.choose(o)
	if err != nil {
		return o, "", err
	}
	if !chosen.IsDefault { // naming the default environment would hide records that have not been moved to it yet
		o.Environment = chosen.Environment
	}
	sameEnvironment := chosen.Environment == p.Environment
	same := sameEnvironment && chosen.Name == p.App
	if same {
		o.Namespace = cmp.Or(o.Namespace, p.NamespaceFlag)
	}
	given := os.Getenv("KUBECONFIG")
	if o.Kubeconfig != "" || given != os.Getenv(givenKubeconfig) {
		return o, "", nil
	}
	if same || chosen.KubeContext == p.StatedContext || chosen.KubeContext == "" && (sameEnvironment || chosen.Name != p.App) {
		o.Context = cmp.Or(o.Context, p.Context)
	}
	files := p.Kubeconfigs
	if same && given != "" { // the copy stands in for a kubeconfig that could be read only once, such as a pipe
		files = append(files, given)
	}
	return o, strings.Join(files, string(filepath.ListSeparator)), nil
}

// inAnotherProject reports whether the script has gone to a folder that has a deploy.yaml of its own.
func (p parent) inAnotherProject() bool {
	here, err := config.Find(".")
	if err != nil {
		return false
	}
	atStart, _ := config.Find(filepath.Dir(p.File)) // with -f, this may be a file that the parent did not use
	return here != atStart && realpath.Resolve(here) != realpath.Resolve(p.File)
}

// choose reads the settings of the app and environment that the options mean inside the parent's script.
// Where there is no readable deploy.yaml for them, it has only the names.
func (p parent) choose(o Options) (*config.Config, error) {
	unread := &config.Config{Name: cmp.Or(o.App, p.App), Environment: o.Environment}
	if unread.Name == p.App {
		unread.Environment = cmp.Or(o.Environment, p.Environment)
	}
	path, err := o.Path()
	var file *config.File
	if err == nil {
		file, err = config.Load(path)
	}
	if err != nil {
		return unread, nil //nolint:nilerr // the command reports it, if it needs the file
	}
	environment := o.Environment
	if environment == "" && slices.Contains(file.Environments(), p.Environment) {
		environment = p.Environment
	}
	chosen := file.ResolvePartly(environment, os.LookupEnv).Config
	if chosen == nil || o.App != "" && chosen.Name != o.App {
		return unread, nil
	}
	if path == p.File {
		chosen.Name = p.App // the name may use a variable that only the command itself expands
	}
	chosen.IsDefault = chosen.IsDefault && o.Environment == ""
	// Another app's default environment, or an environment that the parent's own file has lost, would be a guess.
	if environment == "" && p.Environment != "" && (chosen.Environment != "" || chosen.Name == p.App) {
		return nil, Usage(fmt.Errorf("this command was started for the environment %s of %s, and %s has no such environment\n"+
			"  name one of its environments with -e", p.Environment, p.App, path))
	}
	return chosen, nil
}
