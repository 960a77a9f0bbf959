package inspect

import (
	"context"
	"errors"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/shipit-k8s/shipit/internal/cluster/logs"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/target"
)

// Workloads lists what the current release has that runs pods.
func Workloads(ctx context.Context, s *target.Session) ([]manifest.Ref, error) {
	refs, err := Deployed(ctx, s)
	return slices.DeleteFunc(refs, func(ref manifest.Ref) bool { return !ref.RunsPods() }), err
}

// Logs passes on the lines of some workloads' pods or, with none, of all. It has the console mask the
// values of their Secrets first.
func Logs(ctx context.Context, s *target.Session, workloads []string, opts logs.Options, line func(source, text string)) error {
	refs, err := Workloads(ctx, s)
	if err != nil {
		return err
	}
	var chosen []manifest.Ref
	for _, name := range workloads {
		some, err := choose(s, refs, "workload", name)
		if err != nil {
			return err
		}
		chosen = append(chosen, some...)
	}
	if chosen != nil {
		refs = chosen
	}
	live, err := s.Objects.Read(ctx, refs)
	if err != nil {
		return err
	}
	var sources []logs.Source
	for _, object := range live {
		if source, ok := LogSource(object); ok {
			sources = append(sources, source)
		}
	}
	if len(sources) == 0 {
		return errors.New("there is no workload to read logs from\n  `shipit status` shows what is running")
	}
	s.MaskReleases(ctx)
	opts.Warn = s.App.Console.Warn
	seen := map[string]bool{}
	return logs.Stream(ctx, s.Cluster.Core, sources, opts, func(source, text string) {
		if opts.Follow && !seen[source] { // a new pod may read Secret values that are not masked yet
			seen[source] = true
			s.MaskReleases(ctx)
		}
		line(source, text)
	})
}

// LogSource selects the pods of a live workload.
func LogSource(object *manifest.Object) (logs.Source, bool) {
	key := manifest.KeyOf(object)
	source := logs.Source{Namespace: key.Namespace, Workload: key.String()}
	switch {
	case key.Is(manifest.Pod):
		source.Pod = key.Name
	case key.Is(manifest.Job): // a Job's own selector would not match the pods of its replacement
		source.Selector = labels.SelectorFromSet(labels.Set{batchv1.JobNameLabel: key.Name})
	case key.Is(manifest.CronJob):
		source.Selector = scheduledRuns{labels.Everything(), key.Name}
	default:
		source.Selector = manifest.PodSelector(object)
	}
	return source, source.Pod != "" || source.Selector != nil
}

// scheduledRuns matches the pods of a CronJob, whose Jobs are named after it and the time.
type scheduledRuns struct {
	labels.Selector
	cronJob string
}

func (s scheduledRuns) Matches(pod labels.Labels) bool {
	minute, ok := strings.CutPrefix(pod.Get(batchv1.JobNameLabel), s.cronJob+"-")
	return ok && minute != "" && strings.Trim(minute, "0123456789") == ""
}
