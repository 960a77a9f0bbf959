package config

import (
	"strings"
	"testing"
)

func resolveText(text string) (*Config, error) {
	file, err := load("/app/deploy.yaml", "name: shop\n"+text)
	if err != nil {
		return nil, err
	}
	return file.resolveAll("", func(string) (string, bool) { return "false", true })
}

func TestChartsAndOverlayLists(t *testing.T) {
	c := must(resolveText(`overlay: [a, b]
charts:
  shop: helm/shop
  db: {chart: db, repo: "https://charts.example", version: 1.10, values: v.yaml, plainHTTP: True, set: {a: 1, b: "1", c: 1.10, d: "${X}", e: null, f: 010}}
`))
	equal(t, c.Overlays, []string{"/app/a", "/app/b"})
	equal(t, c.Charts, map[string]Chart{
		"shop": {Path: "/app/helm/shop"},
		"db": {Remote: "db", Repo: "https://charts.example", Version: "1.10", PlainHTTP: true, Values: []string{"/app/v.yaml"}, Set: []ChartValue{
			{"a", "1", true}, {"b", "1", false}, {"c", "1.10", false}, {"d", "false", true}, {"e", "null", true}, {"f", "010", false},
		}},
	})
}

func TestBadSources(t *testing.T) {
	for text, want := range map[string]string{
		"overlay: []":               "overlay is missing",
		"overlay: [a, ./a]":         "twice",
		"charts: {My_DB: db}":       "a release cannot be called",
		"charts: {db: {values: v}}": "charts.db.chart is missing",
		"charts: {db: {chart: bitnami/postgresql, version: 1.0.0}}":    "add the repository's URL",
		"charts: {db: {chart: db, repo: bitnami}}":                     "must be a URL",
		"charts: {db: {chart: db, repo: 'https://me:pw@example.com'}}": "must not hold a user",
	} {
		if _, err := resolveText(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", text, err, want)
		}
	}
}
