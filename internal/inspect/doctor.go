package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/version"

	"github.com/shipit-k8s/shipit/build"
	"github.com/shipit-k8s/shipit/internal/cluster/kube"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/config"
	"github.com/shipit-k8s/shipit/internal/project"
	"github.com/shipit-k8s/shipit/internal/render"
	"github.com/shipit-k8s/shipit/internal/secrets"
	"github.com/shipit-k8s/shipit/internal/ship"
	"github.com/shipit-k8s/shipit/internal/ship/builderpod"
	"github.com/shipit-k8s/shipit/internal/target"
	"github.com/shipit-k8s/shipit/internal/ui"
)

// Verdict is how a check came out.
type Verdict string

// The verdicts. Failed would stop `up`, or means that a mirror does not work at all.
const (
	Passed  Verdict = "ok"
	Warned  Verdict = "warning"
	Failed  Verdict = "failed"
	Skipped Verdict = "skipped"
)

// Finding is the outcome of one check.
type Finding struct {
	Check  string  `json:"check"`
	Node   string  `json:"node,omitempty"`
	Status Verdict `json:"status"`
	Detail string  `json:"detail"`
	Fix    string  `json:"mend,omitempty"`
}

// Checkup is all that `doctor` found.
type Checkup struct {
	OK       bool      `json:"ok"`
	Findings []Finding `json:"checks"`
	// Invalid says that the error is in deploy.yaml.
	Invalid bool `json:"-"`
}

// answerTimeout bounds the wait for an API server or a registry.
const answerTimeout = 15 * time.Second

// doctor holds what the checks so far have found to work. Each field is nil if its check failed.
type doctor struct {
	app     *target.App
	tree    *project.Tree
	draft   []*manifest.Object
	session *target.Session

	checkup Checkup
	found   func(Finding)
}

// Doctor checks all that `up` needs, and goes on after a failure. found is called with each finding in turn.
func Doctor(ctx context.Context, opts target.Options, found func(Finding)) (*Checkup, error) {
	d := &doctor{found: found, checkup: Checkup{OK: true}}
	if err := d.checkFile(ctx, opts); err != nil {
		return nil, err
	}
	for _, check := range []func(context.Context){
		d.checkOverlay, d.checkImages, d.checkCluster, d.checkPermissions, d.checkSecrets, d.checkBlockers, d.checkHealth,
		d.checkBackups, d.checkBuilder, d.checkRegistry, d.checkNodes,
	} {
		check(ctx)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
	}
	return &d.checkup, nil
}

func (d *doctor) add(ctx context.Context, f Finding) {
	if ctx.Err() != nil {
		return
	}
	f.Detail, f.Fix = d.app.Console.Masked(f.Detail), d.app.Console.Masked(f.Fix)
	d.checkup.Findings, d.checkup.OK = append(d.checkup.Findings, f), d.checkup.OK && f.Status != Failed
	d.found(f)
}

func passed(check, format string, args ...any) Finding {
	return Finding{Check: check, Status: Passed, Detail: fmt.Sprintf(format, args...)}
}

// failed shows an error's own advice as the fix. otherwise is for an error that has none.
func failed(check string, err error, otherwise string) Finding {
	cause, advice := ui.SplitAdvice(err)
	return Finding{Check: check, Status: Failed, Detail: cause, Fix: cmp.Or(advice, otherwise)}
}

// checkFile falls back on the defaults, with which most of the rest can still be checked.
func (d *doctor) checkFile(ctx context.Context, opts target.Options) (err error) {
	if d.app, err = target.Open(ctx, opts); err == nil {
		d.app.MaskProject(ctx)
		detail := "app " + d.app.Config.Name
		if d.app.Config.Environment != "" {
			detail += ", environment " + d.app.Config.Environment
		}
		d.add(ctx, passed("deploy.yaml", "%s", detail))
		return nil
	}
	_, d.checkup.Invalid = errors.AsType[*config.Error](err)
	finding := failed("deploy.yaml", err, "correct the file; the checks below use the defaults")
	if d.app, err = target.OpenWithoutBuild(ctx, opts); err != nil {
		defaults, _ := project.WithoutFile(ctx, "", "") // no check below uses git
		d.app = target.New(opts, defaults)
	}
	d.add(ctx, finding)
	return ctx.Err()
}

// unprepared turns a failure into a warning if the prepare hooks may fix it, since doctor does not run them.
func (d *doctor) unprepared(f Finding) Finding {
	if d.app.Config.HasPrepare() {
		f.Status, f.Fix = Warned, f.Fix+"\nthe prepare hooks were not run, and may fix this: `shipit build` runs them"
	}
	return f
}

func (d *doctor) checkOverlay(ctx context.Context) {
	if d.app.Project.File == nil {
		d.add(ctx, Finding{Check: "overlay", Status: Skipped, Detail: "needs deploy.yaml"})
		return
	}
	p, err := d.app.ReadTreeOffline(ctx)
	if err == nil {
		d.draft, err = p.Manifests.Objects(ctx, p.DraftRefs())
	}
	if err != nil {
		d.add(ctx, d.unprepared(failed("overlay", err, "correct the manifests, or `overlay:` and `charts:` in deploy.yaml")))
		return
	}
	for _, object := range d.draft {
		if err := manifest.CheckWait(object); err != nil {
			d.add(ctx, failed("overlay", err, ""))
		}
	}
	d.tree = p
	d.app.Secrets.MaskObjects(d.draft)
	d.app.Secrets.MaskLocal(ctx, d.draft)
	if err := d.app.Secrets.CheckCiphertext(d.draft); err != nil {
		d.add(ctx, failed("overlay", err, ""))
		return
	}
	var sources []string
	for _, path := range d.app.Config.Overlays {
		sources = append(sources, d.app.Project.Relative(path))
	}
	for _, name := range slices.Sorted(maps.Keys(d.app.Config.Charts)) {
		sources = append(sources, "chart "+name)
	}
	d.add(ctx, passed("overlay", "%s: %s", strings.Join(sources, ", "), ui.Plural(len(d.draft), "object")))
}

func (d *doctor) checkImages(ctx context.Context) {
	if d.tree == nil || len(d.tree.Images) == 0 {
		return
	}
	builder, err := d.app.NewBuilder(d.tree, false)
	if err != nil {
		d.add(ctx, failed("images", err, "set SHIPIT_CACHE_DIR to a folder that you may write to"))
		return
	}
	defer builder.Close()
	whole := true
	for _, name := range d.tree.Images {
		if _, err := builder.Inputs(ctx, name, nil); err != nil {
			whole = false
			d.add(ctx, d.unprepared(failed("images", err, "check its context and dockerfile in deploy.yaml")))
		}
		if d.tree.Pulled[name] != "" {
			d.checkUpstream(ctx, ship.UpstreamOf(d.tree, name))
		}
	}
	if whole {
		d.add(ctx, passed("images", "%s", strings.Join(d.tree.Images, ", ")))
	}
}

// checkUpstream only warns, since a deploy that keeps the running image does not ask its registry.
func (d *doctor) checkUpstream(ctx context.Context, upstream release.Upstream) {
	asking, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	if err := build.NewRegistry(upstream.PlainHTTP).CheckPull(asking, upstream.Ref); err != nil {
		finding := failed("images", err, "check that this machine can reach its registry")
		finding.Status = Warned
		d.add(ctx, finding)
	}
}

func (d *doctor) checkCluster(ctx context.Context) {
	var manifests *render.Manifests
	if d.tree != nil {
		manifests = d.tree.Manifests
	}
	s, err := d.app.Session(manifests)
	if err != nil {
		d.add(ctx, failed("context", err, "check the kubeconfig: kubectl config view --minify"))
		return
	}
	source, err := s.Cluster.LogIn(ctx)
	if err != nil {
		d.add(ctx, failed("context", err, "check `server` in deploy.yaml, or pass --kubeconfig"))
		return
	}
	if source != "" {
		source = "; " + source
	}
	asking, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var server version.Info
	body, err := s.Cluster.Core.RESTClient().Get().AbsPath("/version").SetHeader("Accept", "application/json").DoRaw(asking)
	if err == nil {
		err = json.Unmarshal(body, &server)
	}
	if unreachable, ok := errors.AsType[*kube.UnreachableError](err); ok {
		err = unreachable
	}
	if err != nil {
		d.add(ctx, failed("context", fmt.Errorf("%s: %w", s.Cluster.Context, err), "renew the kubeconfig's credentials, or choose another context with --context"))
		return
	}
	d.session = s
	d.add(ctx, passed("context", "%s: Kubernetes %s, namespace %s%s",
		s.Cluster.Context, server.GitVersion, s.Owner.Namespace, source))
}

func (d *doctor) checkSecrets(ctx context.Context) {
	if noKey := d.app.Secrets.FirstWithoutKey(d.draft); noKey != nil {
		d.add(ctx, Finding{Check: "secrets", Status: Warned, Detail: noKey.Cause() + ", so `up` works only while that file is the one that was deployed", Fix: noKey.Advice()})
	}
	if len(d.app.Config.Secrets) == 0 {
		return
	}
	var deployed secrets.Deployed
	namespace := d.app.Namespace(nil)
	if d.session != nil {
		namespace = d.session.Owner.Namespace
		// The check of the permissions reports what may not be read.
		deployed.History, _ = d.session.Records.History(ctx)
		deployed.Live, _ = d.session.ReadLive(ctx, nil, nil, d.app.Secrets.Names())
	}
	switch _, kept, err := d.app.Secrets.Make(ctx, namespace, deployed, true); {
	case err != nil:
		d.add(ctx, d.unprepared(failed("secrets", err, "set the keys in its envFile, or in the environment")))
	case len(kept) > 0:
		var names []string
		for _, secret := range kept {
			names = append(names, secret.Name)
		}
		d.add(ctx, Finding{
			Check: "secrets", Status: Warned, Detail: "the values of " + strings.Join(names, ", ") + " are not on this machine",
			Fix: "nothing, unless they are to change: the live ones are kept",
		})
	default:
		d.add(ctx, passed("secrets", "%s", strings.Join(d.app.Secrets.Names(), ", ")))
	}
}

func (d *doctor) checkBuilder(ctx context.Context) {
	hasDockerfile := func(name string) bool { return d.app.Config.Image(name).HasDockerfile() }
	switch {
	case d.tree != nil && len(d.tree.Images) == 0:
		d.add(ctx, Finding{Check: "builder", Status: Skipped, Detail: "there is no image to build"})
	case d.tree != nil && !slices.ContainsFunc(d.tree.Images, hasDockerfile):
		d.add(ctx, Finding{Check: "builder", Status: Skipped, Detail: "no image has a Dockerfile"})
	case d.app.Config.Builder == "cluster":
		d.add(ctx, d.clusterBuilder(ctx))
	default:
		builder, err := d.app.BuildKit().Connect(ctx)
		if err != nil {
			d.add(ctx, failed("builder", err, "start it, or choose another with `builder:` in deploy.yaml"))
			return
		}
		d.add(ctx, passed("builder", "%s", builder))
		_ = builder.Close() // it has built nothing
	}
}

// clusterBuilder only checks the builder's pod, since connecting to the builder would install it.
func (d *doctor) clusterBuilder(ctx context.Context) Finding {
	if d.session == nil {
		return Finding{Check: "builder", Status: Skipped, Detail: "needs the cluster"}
	}
	live, err := d.session.Cluster.Apps.Deployments(builderpod.Namespace).Get(ctx, builderDeployment, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return Finding{Check: "builder", Status: Skipped, Detail: "the first build starts " + d.app.Config.HelperImage + " in namespace " + builderpod.Namespace}
	case err != nil:
		return failed("builder", err, "get access to namespace "+builderpod.Namespace+", or choose another builder")
	case live.Status.ReadyReplicas == 0 && (live.Spec.Replicas == nil || *live.Spec.Replicas > 0):
		return failed("builder", errors.New("the builder's pod is not ready"), "see why: kubectl -n "+builderpod.Namespace+" describe pods")
	}
	return passed("builder", "BuildKit in namespace %s", builderpod.Namespace)
}

func (d *doctor) checkRegistry(ctx context.Context) {
	if d.app.Config.Registry == "" || d.tree == nil || len(d.tree.Images) == 0 {
		return
	}
	asking, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	absent := ship.Repository(d.app.Config.Registry, d.tree.Images[0]) + "@" + digest.FromString("").String()
	if _, _, err := build.NewRegistry(d.app.Config.RegistryInsecure).Resolve(asking, absent); err != nil {
		d.add(ctx, failed("registry", err, "check `registry:` in deploy.yaml, and run docker login"))
		return
	}
	d.add(ctx, passed("registry", "%s answers; pushing was not tried", d.app.Config.Registry))
}
