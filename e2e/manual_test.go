package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/shipit-k8s/shipit/e2e/internal/harness"
)

// codeBlock is a fenced block of a page of the manual.
type codeBlock struct {
	// heading is the last one above the block, with no number.
	heading string
	// language and mode are the words after the fence, as in "sh fails".
	language, mode string
	text           string
}

var (
	blockOrHeading = regexp.MustCompile("(?ms)^```(\\w*) ?([\\w-]*)\n(.*?)^```$|^#+ (?:\\d+\\. )?([^\n]*)")
	fileComment    = regexp.MustCompile(`^# (\S+)\n`)
)

func readManual(t *testing.T, page string) string {
	t.Helper()
	text, err := os.ReadFile(harness.Path(page))
	harness.Check(t, err)
	return string(text)
}

func codeBlocks(page string) (blocks []codeBlock) {
	heading := ""
	for _, match := range blockOrHeading.FindAllStringSubmatch(page, -1) {
		if match[4] != "" {
			heading = match[4]
		} else {
			blocks = append(blocks, codeBlock{heading, match[1], match[2], match[3]})
		}
	}
	return blocks
}

// file is the path that a block's first line gives it, if it is a file to save.
func (b codeBlock) file() string {
	if match := fileComment.FindStringSubmatch(b.text); match != nil && b.language != "sh" {
		return match[1]
	}
	return ""
}

// guides are the pages that a new user follows.
func guides(t *testing.T) []string {
	pages := []string{"README.md", "docs/install.md", "docs/tutorial.md"}
	howTo, err := os.ReadDir(harness.Path("docs/how-to"))
	harness.Check(t, err)
	for _, entry := range howTo {
		pages = append(pages, "docs/how-to/"+entry.Name())
	}
	return pages
}

// manualPages are the README, the changelog and every page under docs.
func manualPages(t *testing.T) []string {
	pages := []string{"README.md", "CHANGELOG.md"}
	err := fs.WalkDir(os.DirFS(harness.Path(".")), "docs", func(page string, _ fs.DirEntry, err error) error {
		if filepath.Ext(page) == ".md" {
			pages = append(pages, page)
		}
		return err
	})
	harness.Check(t, err)
	return pages
}

// anchors are the names that GitHub gives a page's headings.
func anchors(page string) (names []string) {
	dropped := regexp.MustCompile(`[^\w -]`)
	for _, match := range blockOrHeading.FindAllStringSubmatch(page, -1) {
		if match[4] != "" {
			heading := strings.ToLower(strings.TrimLeft(match[0], "# "))
			names = append(names, strings.ReplaceAll(dropped.ReplaceAllString(heading, ""), " ", "-"))
		}
	}
	return names
}

func TestTheGuidesLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	for _, page := range manualPages(t) {
		for _, match := range link.FindAllStringSubmatch(readManual(t, page), -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(harness.Path(target)); err != nil {
				t.Errorf("%s links to %s, which does not exist", page, target)
			} else if anchor != "" && !slices.Contains(anchors(readManual(t, target)), anchor) {
				t.Errorf("%s links to %s#%s, which has no such heading", page, target, anchor)
			}
		}
	}
}

func TestTheGuidesNameOnlyCommandsAndFlagsThatExist(t *testing.T) {
	t.Parallel()
	app := harness.Folder(t).Quietly()
	command := regexp.MustCompile("(?m)(?:`|^|&& |exec )shipit ([a-z]+)([^`\n#>&]*)")
	help := map[string]string{}
	for _, page := range guides(t) {
		text := readManual(t, page)
		code := regexp.MustCompile("`shipit [^`\n]*`").FindAllString(text, -1)
		for _, block := range codeBlocks(text) {
			if block.language != "text" {
				code = append(code, block.text)
			}
		}
		for _, match := range command.FindAllStringSubmatch(strings.Join(code, "\n"), -1) {
			name := match[1]
			if help[name] == "" {
				help[name] = app.Must("help", name).Stdout
			}
			own, _, _ := strings.Cut(match[2], " -- ")
			for _, word := range strings.Fields(own) {
				if word[0] == '-' && !regexp.MustCompile(`(?m)^ +(-\w, )?`+regexp.QuoteMeta(word)+`[ ,]`).MatchString(help[name]) {
					t.Errorf("%s: `shipit %s` has no flag %s", page, name, word)
				}
			}
		}
	}
	if len(help) < 10 {
		t.Errorf("found only %d commands in the guides", len(help))
	}
}
