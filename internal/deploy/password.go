package deploy

import (
	"context"
	"maps"
	"strings"
	"sync"
)

// askOnce remembers each answer for the rest of a command, however often that starts over.
func askOnce(ask func(context.Context, string) (string, error)) func(context.Context, string) (string, error) {
	if ask == nil {
		return nil
	}
	var answers memo[string, string]
	return func(ctx context.Context, prompt string) (string, error) {
		return answers.get(prompt, func() (string, error) { return ask(ctx, prompt) })
	}
}

// builderPassword spares a second question on a machine that is both builder and node.
func (a *App) builderPassword(ctx context.Context, prompt string) (string, error) {
	if nodes := a.fleet.Load(); nodes != nil && nodes.LocalPassword() != "" {
		return nodes.LocalPassword(), nil
	}
	return a.Password(ctx, prompt)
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
