package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// helpWidth is what help is wrapped to.
const helpWidth = 80

// addGroup lists commands under a title of their own in the help.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}

// synonyms are what other tools call a command.
var synonyms = map[string][]string{
	"up": {"deploy", "apply"}, "dev": {"watch"}, "forward": {"port-forward"}, "exec": {"shell", "sh"}, "down": {"delete", "destroy", "uninstall"}, "rollback": {"undo", "revert"},
	"diff": {"plan"}, "render": {"template"}, "status": {"ps"}, "history": {"releases", "list"}, "doctor": {"check"},
}

// explainUsage replaces cobra's messages about wrong commands, arguments and flags.
func (c *cli) explainUsage(root *cobra.Command) {
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages", fmt.Sprintf(".FlagUsagesWrapped %d", helpWidth)))
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		if words := cmd.Flags().Args(); cmd == root && len(words) > 0 { // the flag belongs to a misspelt command
			return c.unknownCommand(root, words[0])
		}
		return fmt.Errorf("%w\n  see `%s --help`", err, cmd.CommandPath())
	})
	root.Args = cobra.ArbitraryArgs
	root.RunE = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 {
			return c.unknownCommand(root, args[0])
		}
		return root.Help()
	}
	for _, cmd := range root.Commands() {
		cmd.SuggestFor = synonyms[cmd.Name()]
		if accept := cmd.Args; accept != nil {
			cmd.Args = func(cmd *cobra.Command, args []string) error {
				if accept(cmd, args) != nil {
					return wrongArguments(cmd, args)
				}
				return nil
			}
		}
	}
	root.InitDefaultHelpCmd()
	if help, _, err := root.Find([]string{"help"}); err == nil {
		help.Example = "  shipit help up"
		help.Args = func(_ *cobra.Command, args []string) error {
			if found, _, _ := root.Find(args); len(args) > 0 && found == root {
				return c.unknownCommand(root, args[0])
			}
			return nil
		}
	}
}

func (c *cli) unknownCommand(root *cobra.Command, word string) error {
	advice := "`shipit --help` lists the commands"
	root.SuggestionsMinimumDistance = min(len(word)/2, 2) // two edits turn any two letters into "up"
	if similar := root.SuggestionsFor(word); len(similar) > 0 {
		advice = "did you mean `shipit " + strings.Join(similar, "` or `shipit ") + "`?"
	}
	for _, task := range tasks(root.Context(), c.opts) {
		if task == word {
			advice = "it is a task: `shipit run " + word + "`"
		}
	}
	return fmt.Errorf("unknown command %q\n  %s", word, advice)
}

func wrongArguments(cmd *cobra.Command, args []string) error {
	name := argumentName(cmd)
	problem := fmt.Sprintf("takes one argument, and got %d", len(args))
	switch {
	case name == "":
		problem = "takes no argument"
	case len(args) == 0:
		problem = "needs an argument"
	}
	advice := "usage: " + cmd.UseLine()
	if len(args) > 1 && cmd.Flags().Changed("message") {
		advice = "put a message of several words in quotes: -m 'Like this'"
	} else if len(args) > 1 && (name == "N" || name == "WORKLOAD") {
		advice += "; an environment is named with -e"
	}
	return fmt.Errorf("`%s` %s\n  %s", cmd.CommandPath(), problem, advice)
}

// argumentName is ENV for "up [ENV]", and "" for a command that takes none.
func argumentName(cmd *cobra.Command) string {
	return strings.Trim(append(strings.Fields(cmd.Use), "")[1], "[].")
}
