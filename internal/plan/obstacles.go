package plan

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Obstacle is why the cluster refuses a change now, and what this deploy has to do before it will not.
type Obstacle struct {
	// Reason completes "X is applied ...".
	Reason string
	// After are applied first, and Await are ready first.
	After, Await []manifest.Key
	// Remove have left the manifests, and are deleted first.
	Remove []*manifest.Object
	// Trial, if set, is the object without what it clashes over. It has to pass a dry run.
	Trial *manifest.Object
}

// The API server names the rule that refused a request only in its message.
var (
	webhookName    = regexp.MustCompile(`(?:failed calling|admission) webhook "([^"]+)"`)
	webhookService = regexp.MustCompile(`failed calling webhook .*?"https://([a-z0-9-]+)\.([a-z0-9-]+)\.svc`)
	policyName     = regexp.MustCompile(`ValidatingAdmissionPolicy '([^']+)'(?: with binding '([^']+)')? denied`)
	quotaName      = regexp.MustCompile(`(?:exceeded|failed) quota: ([a-z0-9.-]+)`)
)

// ByAdmission reports whether a refusal comes from an admission webhook or policy.
func ByAdmission(refusal string) bool {
	return webhookName.MatchString(refusal) || policyName.MatchString(refusal)
}

// Clash finds the Services that hold an address which a Service asks for. The dry run does not notice every such clash.
func (p Plan) Clash(c Change) *Obstacle {
	if !c.Is(manifest.Service) {
		return nil
	}
	holders := p.addressHolders(c)
	if len(holders) == 0 {
		return nil
	}
	o := p.afterChanging(holders)
	o.Reason = fmt.Sprintf("after %s has given up its node port or cluster IP", manifest.KeyOf(holders[0]))
	o.Trial = withoutFixedAddresses(c.Wanted)
	// Old pods may use the old name, so it stays for as long as the new one can exist beside it.
	o.Await = keysOf(p.where(func(c Change) bool { return serves(c.Key) }))
	if len(clusterIPs(c.Wanted)) > 0 {
		o.Await = keysOf(p.backends(c.Wanted))
	}
	return o
}

// ObstacleTo finds what in this deploy will end the refusal of a change. It is nil if nothing will.
func (p Plan) ObstacleTo(c Change, refusal string) *Obstacle {
	if c.timing() == afterWorkloads && ByAdmission(refusal) {
		return &Obstacle{Reason: "after the workloads, as its annotation says"}
	}
	for _, find := range []func(Change, string) *Obstacle{p.ownWebhook, p.ownRule, p.hostHolder, p.changingTarget} {
		if o := find(c, refusal); o != nil {
			return o
		}
	}
	return nil
}

// afterChanging is the obstacle of live objects that this deploy changes or drops.
func (p Plan) afterChanging(objects []*manifest.Object) *Obstacle {
	o := &Obstacle{}
	for _, object := range objects {
		if c, wanted := p.find(manifest.KeyOf(object)); wanted {
			o.After = append(o.After, c.Key)
		} else {
			o.Remove = append(o.Remove, object)
		}
	}
	return o
}

// changing finds the live objects that match, among those that this deploy changes or drops.
func (p Plan) changing(match func(*manifest.Object) bool) []*manifest.Object {
	objects := p.obsolete()
	for _, c := range p.Changes {
		if c.Live != nil && c.Action != Keep && c.Action != "" {
			objects = append(objects, c.Live)
		}
	}
	return slices.DeleteFunc(objects, func(o *manifest.Object) bool { return !match(o) })
}

// webhook finds the app's configuration that has the webhook which refused, and the Service that it calls.
func (p Plan) webhook(refusal string) (configuration *manifest.Object, service manifest.Key) {
	if match := webhookService.FindStringSubmatch(refusal); match != nil {
		service = serviceKey(match[2], match[1])
	}
	name := webhookName.FindStringSubmatch(refusal)
	for _, o := range p.existing() {
		if name == nil || !manifest.KeyOf(o).Is(manifest.ValidatingWebhooks, manifest.MutatingWebhooks) {
			continue
		}
		webhooks, _, _ := unstructured.NestedSlice(o.Object, "webhooks")
		for _, item := range webhooks {
			if fields, _ := item.(map[string]any); fields["name"] == name[1] {
				serviceName, _, _ := unstructured.NestedString(fields, "clientConfig", "service", "name")
				namespace, _, _ := unstructured.NestedString(fields, "clientConfig", "service", "namespace")
				if calls := serviceKey(namespace, serviceName); service.Name == "" || service == calls {
					return o, calls
				}
			}
		}
	}
	return nil, service
}

// ownWebhook is for a webhook that the app itself serves or configures, and that this deploy changes or brings up.
func (p Plan) ownWebhook(c Change, refusal string) *Obstacle {
	configuration, key := p.webhook(refusal)
	if configuration == nil && key.Name == "" {
		return nil
	}
	o := p.afterChanging(p.changing(func(o *manifest.Object) bool { return o == configuration }))
	reconfigured := len(o.After)+len(o.Remove) > 0
	if reconfigured {
		o.Reason = fmt.Sprintf("after the change to %s, whose webhook refuses it now", manifest.KeyOf(configuration))
	}
	service, ours := p.find(key)
	if !ours || len(o.Remove) > 0 {
		return orNil(o, reconfigured)
	}
	backends := p.backends(service.Wanted)
	if slices.ContainsFunc(backends, func(b Change) bool { return b.Key == c.Key || slices.Contains(podRefs(b.Wanted), c.Key) }) || c.Key == key {
		return orNil(o, reconfigured) // the webhook cannot come up without this change
	}
	changes := func(c Change) bool { return c.Action != Keep }
	unreachable := strings.Contains(refusal, "failed calling webhook")
	if !reconfigured && !changes(service) && !slices.ContainsFunc(backends, changes) && (!unreachable || len(backends) == 0) {
		return nil
	}
	o.After, o.Await = append(o.After, key), keysOf(backends)
	o.Reason = fmt.Sprintf("once the webhook behind %s is ready, because that refuses it now", key)
	return o
}

func orNil(o *Obstacle, ok bool) *Obstacle {
	if !ok {
		return nil
	}
	return o
}

// ownRule is for an admission policy, its parameters, a quota or a limit that this deploy changes or drops.
func (p Plan) ownRule(c Change, refusal string) *Obstacle {
	policy, quota := policyName.FindStringSubmatch(refusal), quotaName.FindStringSubmatch(refusal)
	var parameters string
	if policy != nil {
		if binding := p.Facts.Live[manifest.Key{Group: manifest.AdmissionPolicyBinding.Group, Kind: manifest.AdmissionPolicyBinding.Kind, Name: policy[2]}]; binding != nil {
			parameters, _, _ = unstructured.NestedString(binding.Object, "spec", "paramRef", "name")
		}
	}
	rules := p.changing(func(o *manifest.Object) bool {
		switch key := manifest.KeyOf(o); {
		case key == c.Key:
			return false
		case key.Is(manifest.AdmissionPolicy):
			return policy != nil && key.Name == policy[1]
		case key.Is(manifest.AdmissionPolicyBinding):
			return policy != nil && key.Name == policy[2]
		case key.Is(manifest.ConfigMap):
			_, wanted := p.find(key)
			return wanted && key.Name == parameters
		case key.Is(manifest.Quota):
			return quota != nil && key.Name == quota[1] && key.Namespace == c.Namespace
		case key.Is(manifest.LimitRange):
			return key.Namespace == c.Namespace && strings.Contains(refusal, " usage per ")
		case key.Is(manifest.Namespace):
			return key.Name == c.Namespace && strings.Contains(refusal, "violates PodSecurity")
		case key.Is(manifest.StorageClass):
			return c.Is(manifest.Claim) && strings.Contains(refusal, "must support resize")
		}
		return false
	})
	if len(rules) == 0 {
		return nil
	}
	o := p.afterChanging(rules)
	o.Reason = fmt.Sprintf("after the change to %s, which refuses it now", manifest.KeyOf(rules[0]))
	return o
}

// hostHolder is for a route whose host another route of the app has now. Some ingress controllers allow only one.
func (p Plan) hostHolder(c Change, refusal string) *Obstacle {
	if c.Traits().Effect != manifest.RoutesTraffic || !ByAdmission(refusal) {
		return nil
	}
	holders := p.changing(func(o *manifest.Object) bool {
		key := manifest.KeyOf(o)
		return key != c.Key && key.Is(c.GroupKind()) && overlap(routeHosts(o), routeHosts(c.Wanted))
	})
	if len(holders) == 0 {
		return nil
	}
	o := p.afterChanging(holders)
	o.Reason = fmt.Sprintf("after %s has given up its host", manifest.KeyOf(holders[0]))
	if len(holders) == 1 && len(o.Remove) == 1 { // under the old name, it is refused only for another fault
		o.Trial = c.Wanted.DeepCopy()
		o.Trial.SetName(holders[0].GetName())
		o.Trial.SetNamespace(holders[0].GetNamespace())
	}
	return o
}

// changingTarget is for an autoscaler, or the like, that a rule compares with a workload whose manifest changes too.
func (p Plan) changingTarget(c Change, refusal string) *Obstacle {
	if !ByAdmission(refusal) || strings.Contains(refusal, "failed calling webhook") {
		return nil
	}
	for path, name := range specStrings(c.Wanted) {
		if !strings.HasSuffix(strings.ToLower(path), "targetref.name") {
			continue
		}
		targets := p.where(func(t Change) bool {
			return t.RunsPods() && t.Namespace == c.Namespace && t.Name == name && t.Action != Keep && t.Action != "" &&
				(len(t.Rolls) == 0 || slices.Contains(t.Rolls, ForManifest))
		})
		if len(targets) > 0 {
			return &Obstacle{After: keysOf(targets), Reason: fmt.Sprintf("after %s, because an admission rule refuses it with that as it is now", targets[0].Key)}
		}
	}
	return nil
}

// RefusalAdvice says how to get past a refusal that nothing in this deploy is known to end. It may be empty.
func (p Plan) RefusalAdvice(refusal string) string {
	configuration, service := p.webhook(refusal)
	switch {
	case strings.Contains(refusal, "failed calling webhook") && configuration != nil:
		key := manifest.KeyOf(configuration)
		return fmt.Sprintf("the app's own webhook is down, and blocks this change: run `kubectl delete %s`, and deploy again, which restores it", key)
	case strings.Contains(refusal, "failed calling webhook"):
		if service.Name != "" {
			return fmt.Sprintf("the webhook does not answer: check the pods behind %s in namespace %s, and deploy again", service, service.Namespace)
		}
		return "the webhook does not answer: repair or remove it, and deploy again"
	case strings.Contains(refusal, "is already allocated"):
		return "another Service has it, and `kubectl get services -A` shows which: choose a free one, or free this one in a deploy of its own"
	case ByAdmission(refusal):
		return "the rule saw the cluster as it is now: if this object is valid once the rest is deployed, annotate it with " + afterWorkloads.annotation()
	}
	return ""
}
