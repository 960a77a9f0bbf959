package scaffold

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/distribution/reference"

	"github.com/shipit-k8s/shipit/internal/config"
)

// What the names of files, folders and stages usually mean.
var (
	developments = strings.Fields("dev development develop local localdev debug tilt minikube kind k3d")
	homes        = strings.Fields("home homelab")
	trials       = strings.Fields("test testing qa uat stage staging stg preprod preview sandbox")
	productions  = strings.Fields("prod production prd live release")

	environmentWords = slices.Concat(developments, homes, trials, productions[:4])
	// finalStages are words that name a stage without naming its image.
	finalStages = slices.Concat(productions, []string{"runtime", "runner", "final"})
	// variants mark builds that are not meant to be deployed.
	variants = slices.Concat(developments, strings.Fields("test tests testing e2e ci lint devcontainer"))
	// sideFolders hold tests, examples and other things that are not the app.
	sideFolders = strings.Fields("test tests e2e integration-tests fixtures example examples sample samples docs doc " +
		"training tutorial tutorials hack archive archived old legacy deprecated")
	exampleWords = strings.Fields("example examples sample template tpl tmpl dist bak old")

	manifestFolders = strings.Fields("k8s k3s kubernetes kube kustomize manifests manifest deploy deployment " +
		"deployments helm chart charts infra")
	environmentFolders = strings.Fields("overlays overlay envs env environments")
	// genericFolders say nothing about what a Dockerfile builds, and are seldom its context.
	genericFolders = strings.Fields("docker .docker dockerfiles build package deploy .deploy deployments " +
		"ci images containers")

	stockImages = strings.Fields(`adminer alpine amazoncorretto bash busybox caddy cassandra centos clickhouse
		consul couchdb debian docker eclipse-mosquitto eclipse-temurin elasticsearch fedora fluentd ghost golang
		gradle haproxy httpd influxdb kibana kong logstash mariadb maven memcached mongo mongo-express mysql nats
		nats-streaming neo4j nextcloud nginx node openjdk php phpmyadmin postgres python rabbitmq redis registry
		ruby rust scratch solr sonarqube telegraf tomcat traefik ubuntu varnish vault wordpress zookeeper`)
	// statefulImages declare a VOLUME, which init cannot see without pulling them.
	statefulImages = strings.Fields(`cassandra clickhouse couchdb eclipse-mosquitto ghost influxdb mariadb mongo
		mysql neo4j nextcloud postgres rabbitmq redis registry wordpress`)
	vendors = strings.Fields(`apache/ bitnami/ bitnamilegacy/ cloudflare/ confluentinc/ curlimages/
		docker.elastic.co/ envoyproxy/ gcr.io/distroless/ grafana/ hashicorp/ jaegertracing/ k8s.gcr.io/
		linuxserver/ lscr.io/ mcr.microsoft.com/ minio/ nginxinc/ ollama/ otel/ oven/ pgvector/ postgis/ prom/
		qdrant/ quay.io/keycloak/ quay.io/minio/ quay.io/prometheus/ rancher/ redis/ registry.k8s.io/ timescale/
		valkey/`)

	synonyms = [][]string{
		{"frontend", "front", "web", "ui", "client", "webapp"},
		{"backend", "back", "api", "server"},
	}
)

// environmentsIn returns the words of a name or path that stand for an environment, such as dev and prod.
func environmentsIn(name string) []string {
	return filter(words(name), func(word string) bool { return slices.Contains(environmentWords, word) })
}

// sameEnvironment treats the long and short spellings of an environment's name as one.
func sameEnvironment(a, b string) bool {
	spellings := [][]string{
		{"dev", "develop", "development"}, {"stg", "stage", "staging"}, {"prd", "prod", "production"},
	}
	return a == b || slices.ContainsFunc(spellings, func(names []string) bool {
		return slices.Contains(names, a) && slices.Contains(names, b)
	})
}

// words splits a name at everything but letters and digits.
func words(name string) []string {
	separates := func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) }
	return strings.FieldsFunc(strings.ToLower(name), separates)
}

// shortLabel makes a DNS label that leaves room for a number at its end.
func shortLabel(name string) string {
	label := config.Label(name)
	return config.Label(label[:min(len(label), 55)])
}

// stem is a file's name without its extension.
func stem(file string) string { return strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)) }

// familiar returns an image's name in its shortest spelling, without a tag.
func familiar(ref string) string {
	if named, err := reference.ParseNormalizedNamed(ref); err == nil {
		return reference.FamiliarName(named)
	}
	return ref
}

func validImage(name string) bool {
	_, err := reference.ParseNormalizedNamed(name)
	return err == nil
}

// buildable rules out well-known third-party images, and names that deploy.yaml cannot hold.
func buildable(name string) bool {
	name = familiar(name)
	return validImage(name) && !slices.Contains(stockImages, name) &&
		!slices.ContainsFunc(vendors, func(vendor string) bool { return strings.HasPrefix(name, vendor) })
}

// account is an image's registry and owner, or "." if it has neither.
func account(name string) string { return path.Dir(familiar(name)) }

// quality is how well a Dockerfile or a stated build matches an image. A higher value is better.
type quality int

const (
	unrelated quality = iota
	bySynonym
	byWorkload
	byPart
	byName
	byStatedName // a tool builds an image of the same name under another account
	byStatement
)

func (i *image) match(label string) quality {
	significant := func(name string) []string {
		if all := words(name); len(all) > 1 {
			return without(all, []string{"service", "svc"})
		}
		return words(name)
	}
	same := func(a, b []string) bool { return len(a) > 0 && strings.Join(a, "") == strings.Join(b, "") }
	endsIn := func(long, short []string) bool {
		return len(long) > len(short) && same(short, long[len(long)-len(short):])
	}
	wanted, base := significant(label), significant(path.Base(i.name))
	core := without(base, slices.Concat(environmentWords, []string{"app", "image"}))
	switch {
	case len(wanted) == 0 || len(base) == 0:
		return unrelated
	case same(wanted, base) || same(words(label), words(path.Base(i.name))) || same(wanted, words(i.name)):
		return byName
	case endsIn(base, wanted) || endsIn(wanted, base) || endsIn(core, wanted) || same(wanted, core):
		return byPart
	case slices.ContainsFunc(i.workloads, func(name string) bool {
		return same(wanted, without(significant(name), []string{"deployment", "depl", "deploy"}))
	}):
		return byWorkload
	case slices.ContainsFunc(synonyms, func(group []string) bool {
		return slices.Contains(group, wanted[len(wanted)-1]) && slices.Contains(group, base[len(base)-1])
	}):
		return bySynonym
	}
	return unrelated
}
