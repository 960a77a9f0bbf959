package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/shipit-k8s/shipit/internal/files/textfile"
	"github.com/shipit-k8s/shipit/internal/scaffold"
	"github.com/shipit-k8s/shipit/internal/ui"
)

func (c *cli) init() *cobra.Command {
	return &cobra.Command{
		Use:   "init",
		Short: "Write a deploy.yaml for the project in this folder",
		Long: "Reads the Dockerfiles, manifests, charts and build files in and below this folder,\n" +
			"writes a deploy.yaml, and says what it guessed. With no manifests, it writes a small\n" +
			"kustomization too. If a Dockerfile would copy the .env of a Secret, it adds that file to\n" +
			".dockerignore. It never overwrites a file, and runs none of the project's scripts.",
		Example: "  shipit init\n  shipit init -f shipit.yaml   # if deploy.yaml is one of your manifests",
		Args:    cobra.NoArgs,
		RunE: c.action(func(ctx context.Context, _ []string) error {
			path, err := vacantPath(c.opts.File)
			if err != nil {
				return err
			}
			proposal, err := scaffold.Propose(ctx, filepath.Dir(path), c.opts.CacheDir)
			if err != nil {
				return err
			}
			ignored, err := addIgnores(filepath.Dir(path), proposal.Ignores)
			if err != nil {
				return err
			}
			manifests, err := createFiles(path, proposal)
			if err != nil {
				return err
			}
			written := initResult{
				File: path, Content: string(proposal.YAML), Manifests: manifests, Ignored: ignored,
				// JSON has an empty list, and not null, where there is nothing to say.
				Guesses:  append([]string{}, proposal.Guesses...),
				Doubts:   append([]string{}, proposal.Doubts...),
				Warnings: append([]string{}, proposal.Warnings...),
			}
			return c.print(written, func(p *page) { c.writeProposal(p, written) })
		}),
	}
}

type initResult struct {
	File      string            `json:"file"`
	Content   string            `json:"content"`
	Manifests []string          `json:"manifests"`
	Ignored   []scaffold.Ignore `json:"ignored"`
	Guesses   []string          `json:"guesses"`
	Doubts    []string          `json:"doubts"`
	Warnings  []string          `json:"warnings"`
}

// vacantPath returns the path to write deploy.yaml to. The argument is a file, a folder, or "" for this folder.
func vacantPath(named string) (string, error) {
	paths := []string{named}
	if info, err := os.Stat(cmp.Or(named, ".")); err == nil && info.IsDir() {
		paths = []string{filepath.Join(named, "deploy.yaml"), filepath.Join(named, "deploy.yml")}
	}
	for _, path := range paths {
		if _, err := os.Lstat(path); err == nil {
			return "", alreadyThere(path)
		}
	}
	return paths[0], nil
}

func alreadyThere(path string) error {
	return fmt.Errorf("%s already exists, and init never overwrites\n"+
		"  edit it, move it away, or name another file with -f", path)
}

// addIgnores appends each line to its ignore file, and returns the lines with the paths that the user would type.
func addIgnores(dir string, ignores []scaffold.Ignore) ([]scaffold.Ignore, error) {
	added := []scaffold.Ignore{}
	for _, ignore := range ignores {
		ignore.File = filepath.Join(dir, ignore.File)
		if err := appendLine(ignore.File, ignore.Line); err != nil {
			return nil, fmt.Errorf("keeping the secrets in %s out of the image: %w\n"+
				"  add that line yourself, and run init again", ignore.Line, err)
		}
		added = append(added, ignore)
	}
	return added, nil
}

func appendLine(path, line string) error {
	old, err := textfile.ReadBytes(path, textfile.MaxSize)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if len(old) > 0 && old[len(old)-1] != '\n' {
		line = "\n" + line
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return err
	}
	_, err = file.WriteString(line + "\n")
	return errors.Join(err, file.Close())
}

// createFiles writes deploy.yaml and all of the manifests or none of them, and returns the paths of the manifests.
func createFiles(path string, proposal scaffold.Proposal) (manifests []string, err error) {
	manifests = []string{}
	for _, file := range proposal.Manifests {
		name := filepath.Join(filepath.Dir(path), file.Path)
		if err = cmp.Or(os.MkdirAll(filepath.Dir(name), 0o777), createFile(name, file.Content)); err != nil {
			break
		}
		manifests = append(manifests, name)
	}
	if err == nil {
		err = createFile(path, proposal.YAML)
	}
	if err != nil {
		for _, name := range manifests {
			_ = os.Remove(name)
			_ = os.Remove(filepath.Dir(name)) // init made this folder; removing it fails until it is empty
		}
	}
	return manifests, err
}

func createFile(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return alreadyThere(path)
	}
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(path) // half a file would stop the next try
	}
	return err
}

func (c *cli) writeProposal(p *page, result initResult) {
	for _, path := range append([]string{result.File}, result.Manifests...) {
		p.line("%s", p.Green("wrote "+ui.Text(path)))
	}
	for _, ignore := range result.Ignored {
		added := "added " + ui.Text(ignore.Line) + " to " + ui.Text(ignore.File)
		p.line("%s, so that no image holds its secrets", p.Green(added))
	}
	list := func(heading string, items []string) {
		if len(items) > 0 {
			p.line("\n%s", heading)
		}
		for _, item := range items {
			p.line("%s", hanging("  - ", ui.Text(item), widthOf(c.stdout)))
		}
	}
	list("what was guessed:", result.Guesses)
	list(p.Yellow("doubtful, and marked CHECK in the file:"), result.Doubts)
	for _, warning := range result.Warnings {
		what, advice, _ := strings.Cut(warning, "\n  ")
		p.line("\n%s", p.Red(hanging("WARNING: ", ui.Text(what), widthOf(c.stdout))))
		for line := range strings.SplitSeq(advice, "\n") {
			p.line("%s", hanging("  ", ui.Text(strings.TrimSpace(line)), widthOf(c.stdout)))
		}
	}
	file := ""
	if c.opts.File != "" {
		file = " -f " + ui.Text(result.File)
	}
	p.line("\nnext, look it over, and then:")
	p.table("  ", nil, [][]string{
		{"shipit doctor" + file, "checks the cluster, the builder and the nodes"},
		{"shipit diff" + file, "shows what would change"},
		{"shipit up" + file, "deploys"},
	})
}
