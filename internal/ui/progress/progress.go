// Package progress is how the stages of a deploy say what they are doing without printing.
package progress

import "time"

// Reporter receives progress from many goroutines at once. Every string may come from a cluster,
// a build or a commit, so an implementation must treat it as text and nothing more.
type Reporter interface {
	Start(Header)
	// Image, Transfer and Workload each replace what was last said about the same subject.
	Image(Image)
	Transfer(Transfer)
	Workload(Workload)
	// Output is one line that a hook or a pod wrote.
	Output(source, line string)
	// Verbose is one line that is shown only on request, such as a build's log.
	Verbose(source, line string)
	Note(text string)
	Warn(text string)
}

// Header says what is deployed, and where.
type Header struct {
	App         string
	Environment string
	Context     string // empty when no cluster is involved
	Nodes       int
	Commit      string
	Dirty       bool
	Subject     string
	// Images and Workloads name the rows that are to come, so that they can line up.
	Images, Workloads []string
}

// ImageStage is how far an image has come.
type ImageStage int

// The stages of an image.
const (
	Building ImageStage = iota
	Built
	Unchanged
	Reused // the image needed no build, and its tag is not the running one
	BuildFailed
)

// Image is the state of one image. Tag is empty until it has been chosen; the report that carries
// it is the last one for the image, and follows its transfers.
type Image struct {
	Name  string
	Stage ImageStage
	Step  string // the Dockerfile step that is running
	Took  time.Duration
	Tag   string
	// Pull says that the image is fetched, and not built.
	Pull bool
}

// Transfer is the state of one image on its way to one node.
type Transfer struct {
	Image, Node string
	Sent, Total int64
	// Saved is the number of bytes that deltas have saved. It is set when the transfer is done.
	Saved int64
	Done  bool
}

// Workload is the state of one rollout.
type Workload struct {
	Name          string // as kubectl writes it: deployment/api
	Revision      int64
	Ready, Wanted int32
	Detail        string // what it waits for, or why it does not roll
	Done, Failed  bool
	// NoPods means that there are no pods to count, as for a CronJob or a custom resource.
	NoPods bool
}

// Discard is a Reporter that shows nothing.
type Discard struct{}

func (Discard) Start(Header)        {}
func (Discard) Image(Image)         {}
func (Discard) Transfer(Transfer)   {}
func (Discard) Workload(Workload)   {}
func (Discard) Output(_, _ string)  {}
func (Discard) Verbose(_, _ string) {}
func (Discard) Note(string)         {}
func (Discard) Warn(string)         {}
