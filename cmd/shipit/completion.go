package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/inspect"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

// completionTimeout is how long a press of Tab may wait for the cluster.
const completionTimeout = 2 * time.Second

func (c *cli) completion() *cobra.Command {
	return &cobra.Command{
		Use:   "completion SHELL",
		Short: "Print the completion script for bash, zsh, fish or powershell",
		Long:  "Completes commands, flags, environments, tasks, workloads and release numbers.",
		Example: "  source <(shipit completion bash)   # in ~/.bashrc; needs bash-completion\n" +
			"  source <(shipit completion zsh)    # in ~/.zshrc, after compinit\n" +
			"  shipit completion fish >~/.config/fish/completions/shipit.fish",
		Args:      cobra.ExactArgs(1),
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root := cmd.Root(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(c.stdout, true)
			case "zsh":
				return root.GenZshCompletion(c.stdout)
			case "fish":
				return root.GenFishCompletion(c.stdout, true)
			case "powershell":
				return root.GenPowerShellCompletionWithDesc(c.stdout)
			}
			return fmt.Errorf("there is no completion for %q\n  choose from %s", args[0], strings.Join(cmd.ValidArgs, ", "))
		},
	}
}

// chooser lists what may be typed next, each with an optional description after a tab. It has
// no way to report an error.
type chooser func(ctx context.Context, opts target.Options) []string

// addCompletions chooses each command's completion by the name of the argument in its usage line.
func (c *cli) addCompletions(root *cobra.Command) {
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	for _, cmd := range root.Commands() {
		choose := map[string]chooser{
			"ENV": environments, "TASK": tasks, "NAME": backupNames, "WORKLOAD": workloads, "N": releaseNumbers(cmd.Name() == "rollback"),
		}[argumentName(cmd)]
		if choose == nil {
			continue
		}
		cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			switch {
			case len(args) == 0 || strings.HasSuffix(cmd.Use, "[WORKLOAD...]"):
				return c.complete(choose)(cmd, args, typed)
			case cmd.Name() == "run":
				return nil, cobra.ShellCompDirectiveDefault
			}
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
	}
	files := cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
	for flag, complete := range map[string]cobra.CompletionFunc{
		"env": c.complete(environments), "context": c.complete(contexts), "file": files, "kubeconfig": files,
		"output": cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp),
	} {
		_ = root.RegisterFlagCompletionFunc(flag, complete) // fails only for a flag that does not exist
	}
	if logs, _, err := root.Find([]string{"logs"}); err == nil {
		_ = logs.RegisterFlagCompletionFunc("file", files)
	}
}

func (c *cli) complete(choose chooser) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (choices []string, _ cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		opts := c.opts
		if len(args) > 0 && argumentName(cmd) == "ENV" {
			opts.Environment = args[0]
		}
		opts.Console, opts.CacheDir = ui.New(io.Discard, ui.Options{}), cacheDir()
		answer := make(chan []string, 1)
		go func() { answer <- choose(ctx, opts) }() // a kubeconfig's login plugin ignores the deadline
		select {
		case choices = <-answer:
		case <-ctx.Done():
		}
		choices = slices.DeleteFunc(choices, func(choice string) bool { return !strings.HasPrefix(choice, typed) })
		return choices, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveKeepOrder
	}
}

func loadFile(opts target.Options) (*config.File, error) {
	path, err := opts.Path()
	if err != nil {
		return nil, err
	}
	return config.Load(path)
}

func environments(_ context.Context, opts target.Options) []string {
	file, err := loadFile(opts)
	if err != nil {
		return nil
	}
	return file.Environments()
}

func tasks(_ context.Context, opts target.Options) (names []string) {
	file, err := loadFile(opts)
	if err != nil {
		return nil
	}
	for _, name := range file.Tasks(opts.Environment) {
		names = append(names, ui.Text(name))
	}
	return names
}

// parts offers deploy.yaml's images, and the workloads that are deployed.
func parts(ctx context.Context, opts target.Options) (choices []string) {
	if a, err := target.OpenWithoutBuild(ctx, opts); err == nil {
		for _, name := range slices.Sorted(maps.Keys(a.Config.Images)) {
			choices = append(choices, ui.Text(name)+"\timage")
		}
	}
	return append(choices, workloads(ctx, opts)...)
}

func contexts(_ context.Context, opts target.Options) []string {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = opts.Kubeconfig, nil
	kubeconfig, err := rules.Load()
	if err != nil {
		return nil
	}
	return slices.Sorted(maps.Keys(kubeconfig.Contexts))
}

func workloads(ctx context.Context, opts target.Options) (choices []string) {
	session, err := target.OpenRecords(ctx, opts)
	if err != nil {
		return nil
	}
	refs, _ := inspect.Workloads(ctx, session)
	for _, ref := range refs {
		choices = append(choices, ui.Text(ref.Name)+"\t"+ui.Text(ref.Kind))
	}
	return choices
}

// releaseNumbers offers the newest first.
func releaseNumbers(keptOnly bool) chooser {
	return func(ctx context.Context, opts target.Options) (choices []string) {
		session, err := target.OpenRecords(ctx, opts)
		if err != nil {
			return nil
		}
		releases, _ := inspect.History(ctx, session)
		for _, r := range slices.Backward(releases) {
			if r.Kept || !keptOnly {
				choices = append(choices, fmt.Sprintf("%d\t%s, %s", r.Number, ui.Text(string(r.Status)), brief(r.Cause, 60)))
			}
		}
		return choices
	}
}
