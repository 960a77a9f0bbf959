package target

import "testing"

func TestAdvisedCommandsSelectTheSameApp(t *testing.T) {
	opts := Options{App: "shop", Environment: "prod", Namespace: "store", Context: "pi's cluster"}
	for words, want := range map[string]string{
		"down --volumes": `shipit down --volumes --app shop -e prod -n store --context 'pi'\''s cluster'`,
		"up --force":     `shipit up --force -e prod -n store --context 'pi'\''s cluster'`,
	} {
		if got := opts.Command(words); got != want {
			t.Errorf("got %s, not %s", got, want)
		}
	}
}
