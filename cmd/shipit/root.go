package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/node/transport"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

const fileUsage = "the deploy.yaml (default: found from this folder up)"

// cli is what all commands share.
type cli struct {
	stdin          io.Reader
	stdout, stderr io.Writer

	opts    target.Options
	output  string
	verbose bool

	// started is set once the arguments have been accepted.
	started bool
	// ifInterrupted is the message for a Ctrl-C that comes before any release is recorded.
	ifInterrupted     string
	childHasTerminal  atomic.Bool
	promptInterrupted atomic.Bool

	makeUI sync.Once
	ui     *ui.UI
}

func (c *cli) root() *cobra.Command {
	root := &cobra.Command{
		Use:   "shipit",
		Short: "Deploy to your own Kubernetes cluster, with no registry",
		Long: "shipit reads deploy.yaml, builds the images, imports them into the nodes'\n" +
			"containerd, and applies the manifests. Each deploy is one revision that says\nwhat it is.",
		Example:       "  shipit init       write a deploy.yaml\n  shipit up         deploy\n  shipit rollback   go back",
		Version:       currentVersion().Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(c.stdin)
	root.SetOut(c.stdout)
	root.SetErr(c.stderr)
	flags := root.PersistentFlags()
	flags.StringVarP(&c.opts.File, "file", "f", "", fileUsage)
	flags.StringVarP(&c.opts.Environment, "env", "e", "", "an environment of deploy.yaml")
	flags.StringVar(&c.opts.Kubeconfig, "kubeconfig", "", "the kubeconfig file")
	flags.StringVar(&c.opts.Context, "context", "", "the kubeconfig's context, or ssh://USER@HOST")
	flags.StringVarP(&c.opts.Namespace, "namespace", "n", "", "for the records, and objects that name none")
	flags.StringVarP(&c.output, "output", "o", "text", "text or json")
	flags.BoolVarP(&c.verbose, "verbose", "v", false, "show build logs and the time of each phase")
	cobra.EnableCommandSorting = false
	addGroup(root, "Deploy:", c.up(), c.diff(), c.rollback(), c.fill(), c.run(), c.down())
	addGroup(root, "Operate:", c.restart(), c.stop(), c.start(), c.backup(), c.restore())
	addGroup(root, "Develop:", c.dev(), c.forward(), c.exec())
	addGroup(root, "Look:", c.list(), c.status(), c.logs(), c.history(), c.show(), c.render(), c.build())
	addGroup(root, "Set up:", c.init(), c.doctor(), c.completion(), c.version())
	root.SetHelpCommandGroupID("Set up:")
	c.addCompletions(root)
	c.explainUsage(root)
	return root
}

// action turns a function into a command's body, once the shared flags have been checked.
func (c *cli) action(do func(ctx context.Context, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if c.output != "text" && c.output != "json" && (c.output != "yaml" || cmd.Name() != "render") {
			return fmt.Errorf("there is no output format %q\n  use text or json", c.output)
		}
		if timeout, _ := cmd.Flags().GetDuration("timeout"); timeout <= 0 && cmd.Flags().Changed("timeout") {
			return errors.New("--timeout must be longer than 0")
		}
		c.opts.Console, c.opts.CacheDir = c.console(), cacheDir()
		c.opts.Secrets = secrets.NewReader(c.console())
		if ui.Interactive() {
			c.opts.Passwords = transport.NewPasswords(c.password)
		}
		c.opts.Servers = &target.Servers{}
		defer c.opts.Servers.Close()
		c.started = true
		if err := c.selectApp(cmd, args); err != nil {
			return err
		}
		return do(cmd.Context(), args)
	}
}

// selectApp completes the flags that select an app, from the ENV argument and from the shipit whose script this runs in.
func (c *cli) selectApp(cmd *cobra.Command, args []string) error {
	if argumentName(cmd) == "ENV" && len(args) == 1 {
		if c.opts.Environment != "" && c.opts.Environment != args[0] {
			return target.Usage(fmt.Errorf("two environments are named: %s and %s", args[0], c.opts.Environment))
		}
		c.opts.Environment = args[0]
	}
	if cmd.Name() == "init" { // it makes a new app
		return nil
	}
	opts, kubeconfig, err := c.opts.Inherit()
	c.opts = opts
	if kubeconfig != "" {
		return os.Setenv("KUBECONFIG", kubeconfig)
	}
	return err
}

// appFlag is for the commands that work from any machine, with or without a deploy.yaml.
func (c *cli) appFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&c.opts.App, "app", "", "the app's name, where there is no deploy.yaml")
}

func (c *cli) console() *ui.UI {
	c.makeUI.Do(func() { c.ui = ui.New(c.stderr, ui.Options{Verbose: c.verbose, GitHubActions: ui.InGitHubActions()}) })
	return c.ui
}

func (c *cli) password(ctx context.Context, prompt string) (string, error) {
	password, err := c.console().Password(ctx, prompt)
	if errors.Is(err, context.Canceled) && ctx.Err() == nil {
		c.promptInterrupted.Store(true)
	}
	return password, err
}

func cacheDir() string {
	if dir := os.Getenv("SHIPIT_CACHE_DIR"); dir != "" {
		return dir
	}
	if dir, err := os.UserCacheDir(); err == nil {
		return filepath.Join(dir, "shipit")
	}
	return filepath.Join(os.TempDir(), "shipit-cache-"+strconv.Itoa(os.Getuid()))
}

func releaseNumber(arg string) (int, error) {
	number, err := strconv.Atoi(arg)
	if err != nil || number < 1 {
		return 0, target.Usage(fmt.Errorf("%q is not a release's number\n  `shipit history` lists them; an environment is named with -e", arg))
	}
	return number, nil
}
