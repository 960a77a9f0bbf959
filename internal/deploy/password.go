package deploy

import "context"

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
