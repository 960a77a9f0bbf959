package skaffold

import (
	"slices"
	"strings"
)

// reasons say what stands in for the common keys that the conversion does not read. They decide only the wording.
var reasons = []struct{ names, reason string }{
	{"tagPolicy", "shipit tags each image with its commit"},
	{"local insecureRegistries", "shipit imports the images into the nodes; to push them instead, set registry"},
	{"googleCloudBuild cluster", "shipit builds on this machine, or where builder says"},
	{"platforms", "shipit builds for the platforms of the nodes"},
	{"cacheFrom cache noCache pullParent", "shipit uses the builder's own cache; `up --rebuild` builds anew"},
	{"activation requiresAllActivations",
		"shipit has one defaultEnvironment for all commands and contexts: name any other, as in `shipit up NAME`"},
	{"wait statusCheck tolerateFailuresUntilDeadline", "shipit always waits for the rollout"},
	{"createNamespace skipBuildDependencies upgradeOnChange recreatePods skipTests packaged concurrency dependsOn",
		"shipit installs all charts as one release, creates their namespaces and fetches their dependencies"},
	{"useHelmSecrets", "shipit decrypts each values file that SOPS has encrypted"},
	{"setFiles", "put the content of each file into a values file"},
	{"flags", "shipit does not run kubectl or helm, so check what the flags were for"},
	{"test verify", "shipit runs no tests: write them as post hooks or tasks"},
	{"customActions", "write them as tasks"},
	{"cloudrun", "shipit deploys only to Kubernetes"},
	{"git googleCloudStorage googleCloudBuildRepoV2", "init reads only the configs that are on this machine"},
	{"bazel", "give the image a command that leaves its archive at $SHIPIT_OUTPUT"},
	{"manual infer", "sync takes no patterns, and follows the Dockerfile. A save is built if a RUN follows its COPY " +
		"(see ignoreRunSteps), and deployed if the image has no sync, as when only a bare Pod runs it"},
	{"resourceSelector", "shipit sets the tag in every field named image"},
}

func reasonFor(name string) string {
	for _, known := range reasons {
		if slices.Contains(strings.Fields(known.names), name) {
			return known.reason
		}
	}
	return "init knows nothing in deploy.yaml that does the same"
}
