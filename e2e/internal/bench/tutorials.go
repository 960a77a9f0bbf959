package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"time"
)

var tutorialTools = []string{singleUp, registry, dev, tilt, local}

// tutorial is an app of e2e/testdata/tutorials.
type tutorial struct {
	page, build, start string
	port               int
	// upTarget and devTarget are the most that shipit may take, as shares of the registry script's and of Tilt's time.
	// Without the first, no deploy is timed.
	upTarget, devTarget float64
}

// localTarget is the most seconds that `dev` may add to the same build and start outside any container.
const localTarget = 1.5

var tutorials = map[string]tutorial{
	// The container has no repository to stamp the program with.
	"go": {
		page: "main.go", build: "CGO_ENABLED=0 go build -buildvcs=false -o server .", start: "exec ./server", port: 8080,
		upTarget: 0.2, devTarget: 0.2,
	},
	"node": {page: "server.js", start: "exec npm start", port: 8080, devTarget: 0.2},
	"vite": {page: "index.html", build: "npm run build", port: 80},
}

func tutorialNames() []string { return slices.Sorted(maps.Keys(tutorials)) }

func benchTutorials(opts options) error {
	for name, value := range map[string]string{
		"BUILDKIT_HOST": "unix://" + os.Getenv("LAB_STATE") + "/builder.sock",
		"CONTEXT":       "services/api", "SAMPLE_RUNTIME_MB": "0", "SAMPLE_DEPS_MB": "0",
	} {
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	all := map[string]saveTimes{}
	for _, name := range opts.apps {
		fmt.Fprintln(os.Stderr, name)
		tools := slices.DeleteFunc(slices.Clone(opts.tools), func(tool string) bool {
			return tutorials[name].upTarget == 0 && (tool == singleUp || tool == registry)
		})
		times, err := tutorialSite(name).timeSaves(opts, tools)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		all[name] = times
	}
	fmt.Print(tutorialReport(opts.apps, all))
	return nil
}

// makeTutorial puts a tutorial in the place of the sample's service. The probe comes every second, since the
// default period would add up to ten more to a new pod's wait. `dev` forwards no port, which local needs.
// The workstation reaches no package registry, so local gets its packages from the builder.
const makeTutorial = `tutorial=$0 name=$1 tool=$2 port=$3
rm -r services/api runtime .dockerignore
cp -r "$tutorial" services/api
printf %s "$4" >Tiltfile
cat >deploy.yaml <<END
name: $name
overlay: k8s/overlays/home
ports: {}
images:
  $name/api:
    context: services/api
END
[ $tool != dev ] || echo '    sync: restart' >>deploy.yaml
[ $tool = up ] || [ $tool = registry ] ||
  echo "          readinessProbe: {httpGet: {port: $port}, initialDelaySeconds: 10, periodSeconds: 1}" >>k8s/base/api.yaml
cat >>k8s/base/api.yaml <<END
---
apiVersion: v1
kind: Service
metadata: {name: api}
spec: {selector: {app: api}, ports: [{port: 8080, targetPort: $port}]}
END
git add -A
git commit -qm "Follow the tutorial"
if [ $tool = local ] && [ -f services/api/package.json ]; then
  printf 'FROM scratch\nCOPY --from=0 /app/node_modules /\n' >>services/api/Dockerfile
  buildctl build --progress quiet --frontend dockerfile.v0 --local context=services/api --local dockerfile=services/api \
    --output type=local,dest=services/api/node_modules
fi`

func tutorialSite(name string) site {
	t := tutorials[name]
	return site{
		page: "services/api/" + t.page, says: "first version", build: t.build, start: t.start,
		rest: 500 * time.Millisecond, poll: 40 * time.Millisecond,
		setUp: func(a *app) error {
			_, err := run(a.dir, "sh", "-ec", makeTutorial, script("testdata/tutorials/"+name), a.name, a.tool, fmt.Sprint(t.port),
				fmt.Sprintf(tiltfile, a.name, "services/api", ""))
			return err
		},
		address: func(a *app) (string, error) {
			if a.tool == local {
				return "127.0.0.1", nil
			}
			return run("", "kubectl", "-n", a.name, "get", "service", "api", "-o", "jsonpath={.spec.clusterIP}")
		},
	}
}

// tutorialReport is Markdown, with a column for each app. A cell is empty unless its tools were measured.
func tutorialReport(apps []string, all map[string]saveTimes) string {
	text := preamble + "\n"
	row := func(title string, cell func(app string) string, tools ...string) {
		text += "| " + title
		for _, app := range apps {
			text += " | "
			if !slices.ContainsFunc(tools, func(tool string) bool { return len(all[app][tool]) == 0 }) {
				text += cell(app)
			}
		}
		text += " |\n"
	}
	times := func(title, tool string) {
		row(title, func(app string) string { return spread(all[app][tool], 2) }, tool)
	}
	row("A one-line edit", func(app string) string { return app })
	row("---", func(string) string { return "---:" })
	times("`shipit up`", singleUp)
	times(label(registry), registry)
	times("`shipit dev`", dev)
	times("Tilt", tilt)
	times("outside any container", local)
	row("`up` as a share of "+label(registry), func(app string) string {
		return verdict(mean(all[app][singleUp])/mean(all[app][registry]), tutorials[app].upTarget)
	}, singleUp, registry)
	row("`dev` as a share of Tilt", func(app string) string {
		return verdict(mean(all[app][dev])/mean(all[app][tilt]), tutorials[app].devTarget)
	}, dev, tilt)
	row("`dev`, more than outside", func(app string) string {
		more := mean(all[app][dev]) - mean(all[app][local])
		return fmt.Sprintf("%.2f s (target %.1f s: %s)", more, localTarget, outcome(more <= localTarget))
	}, dev, local)
	return text
}
