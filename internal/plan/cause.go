package plan

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/shipit-k8s/shipit/internal/cluster/release"
)

// MaxMessage bounds a message, which every revision of every workload carries.
const MaxMessage = 16 << 10

// CheckMessage refuses a message that could not be stored byte for byte.
func CheckMessage(text string) error {
	if len(text) > MaxMessage {
		return fmt.Errorf("the message has %d bytes, and the limit is %d\n  give a shorter one with -m", len(text), MaxMessage)
	}
	if !utf8.ValidString(text) {
		return errors.New("the message is not valid UTF-8\n  give another with -m")
	}
	return nil
}

// DeployCause is the change-cause of a deploy.
func DeployCause(origin release.Origin) string {
	var only string
	if len(origin.Only) > 0 {
		only = "only " + strings.Join(origin.Only, ", ")
	}
	from := origin.Promoted
	if from == nil {
		return fmt.Sprintf("deploy %s%s: %s", origin.Short(), remarks(origin.Dirty, only), origin.Message)
	}
	source := fmt.Sprint("release ", from.Release)
	if from.Context != "" {
		source += " on " + from.Context
	}
	cause := fmt.Sprintf("promote %s%s from %s%s", from.Short(), remarks(from.Dirty), from.Environment, remarks(false, source, only))
	if origin.Commit != from.Commit || origin.Dirty {
		cause += ", manifests " + origin.Short() + remarks(origin.Dirty)
	}
	return cause + ": " + origin.Message
}

// remarks puts the texts that are not empty in brackets.
func remarks(dirty bool, others ...string) string {
	all := slices.DeleteFunc(slices.Clone(others), func(remark string) bool { return remark == "" })
	if dirty {
		all = slices.Insert(all, 0, "dirty")
	}
	if len(all) == 0 {
		return ""
	}
	return " (" + strings.Join(all, ", ") + ")"
}

// RollbackCause is the change-cause of a rollback to a release with that origin and number. The number is 0 for what
// ran before the first release.
func RollbackCause(origin release.Origin, number int) string {
	if number == 0 {
		return "rollback to " + origin.Message
	}
	return fmt.Sprintf("rollback to %s (release %d): %s", imagesCommit(origin), number, origin.Message)
}

// RestartCause is the change-cause of a restart. With no message it has the release's own.
func RestartCause(record *release.Record, message string) string {
	number := fmt.Sprint("release ", record.Number)
	return fmt.Sprintf("restart %s%s: %s", imagesCommit(record.Origin), remarks(record.Dirty, number), cmp.Or(message, record.Message))
}

// imagesCommit is the commit that the release's own cause names first.
func imagesCommit(origin release.Origin) string {
	if origin.Promoted != nil {
		return origin.Promoted.Short()
	}
	return origin.Short()
}
