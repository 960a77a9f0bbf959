package deploy

import (
	"context"
	"maps"
	"strings"
	"sync"
	"time"

	"github.com/shipit-k8s/shipit/internal/logs"
	"github.com/shipit-k8s/shipit/internal/manifest"
	"github.com/shipit-k8s/shipit/internal/progress"
)

// rolloutTracker is a console that knows whether a deploy is waiting for pods.
type rolloutTracker struct {
	Console
	mu      sync.Mutex
	awaited map[string]time.Time
}

func (t *rolloutTracker) Workload(workload progress.Workload) {
	t.Console.Workload(workload)
	t.mu.Lock()
	defer t.mu.Unlock()
	if workload.Done || workload.Failed {
		delete(t.awaited, workload.Name)
	} else if t.awaited[workload.Name].IsZero() {
		t.awaited[workload.Name] = time.Now()
	}
}

func (t *rolloutTracker) reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.awaited = map[string]time.Time{}
}

// waited is for how long the slowest workload has been waited for; 0 if none is.
func (t *rolloutTracker) waited() (longest time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, since := range t.awaited {
		longest = max(longest, time.Since(since))
	}
	return longest
}

// passwordMemory spares the user sudo's question at every save.
type passwordMemory struct {
	ask func(context.Context, string) (string, error)

	mu           sync.Mutex
	proven, used map[string]string // by prompt
}

func (m *passwordMemory) get(ctx context.Context, prompt string) (password string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	password, known := m.proven[prompt]
	if _, again := m.used[prompt]; again || !known {
		if password, err = m.ask(ctx, prompt); err != nil {
			return "", err
		}
	}
	if m.used == nil {
		m.used = map[string]string{}
	}
	m.used[prompt] = password
	return password, nil
}

// judge keeps the passwords of a deploy that got past the nodes, and forgets all at a hint that one
// is wrong: repeating that could lock the account.
func (m *passwordMemory) judge(worked bool, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.proven == nil || err != nil && strings.Contains(err.Error(), "password") {
		m.proven = map[string]string{}
	}
	if worked {
		maps.Copy(m.proven, m.used)
	}
	m.used = nil
}

// podLogs ends the streams that are running, by cluster, workload and selector. A stream outlasts
// deploys, so that no line is lost or repeated between two.
type podLogs map[string]context.CancelFunc

func (running podLogs) follow(ctx context.Context, a *App, objects []*manifest.Object, since time.Time) {
	cluster, err := a.cluster()
	if err != nil {
		return // then nothing was deployed
	}
	obsolete := maps.Clone(running)
	for _, object := range objects {
		source, ok := logSource(object)
		if !ok {
			continue
		}
		id := cluster.Config.Host + " " + manifest.KeyOf(object).ID()
		if source.Selector != nil {
			id += " " + source.Selector.String()
		}
		if delete(obsolete, id); running[id] != nil {
			continue
		}
		streaming, stop := context.WithCancel(ctx)
		running[id] = stop
		go func() {
			opts := logs.Options{Follow: true, Tail: -1, Since: since, Warn: a.Console.Warn}
			if err := logs.Stream(streaming, cluster.Config, cluster.HTTP, []logs.Source{source}, opts, a.Console.Output); streaming.Err() == nil {
				a.Console.Warn(err.Error())
			}
		}()
	}
	for id, stop := range obsolete {
		stop()
		delete(running, id)
	}
}
