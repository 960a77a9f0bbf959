package plan

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Obstacle is why the cluster refuses a change now, and what this deploy has to do before the cluster accepts it.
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
	hostField      = regexp.MustCompile(`\.(host|hosts|hostnames|fqdn|match)$`)
)

const webhookIsDown = "failed calling webhook"

// ByAdmission reports whether a refusal comes from an admission webhook or policy.
func ByAdmission(refusal string) bool {
	return webhookName.MatchString(refusal) || policyName.MatchString(refusal)
}

// Clash finds the Services that hold an address which a Service asks for. The dry run does not notice every such clash.
func (p Plan) Clash(c Change) *Obstacle {
	if !c.Is(manifest.Service) {
		return nil
	}
	o := p.afterChanging(p.addressHolders(c), "after %s has given up its node port or cluster IP")
	if o == nil {
		return nil
	}
	o.Trial = withoutFixedAddresses(c.Wanted)
	// Old pods may use the old Service's name, so it stays for as long as the new one can exist beside it.
	if len(clusterIPs(c.Wanted)) == 0 {
		o.Await = keysOf(p.where(func(c Change) bool { return serves(c.Key) }))
	}
	return o
}

// ObstacleTo finds what in this deploy will end the refusal of a change. It is nil if nothing will.
func (p Plan) ObstacleTo(c Change, refusal string) *Obstacle {
	if c.timing() == afterWorkloads && ByAdmission(refusal) {
		return &Obstacle{Reason: "after the workloads, as its annotation says"}
	}
	rules := p.afterChanging(p.changing(c, p.refusedBy(c, refusal)), "after the change to %s, which refuses it now")
	if o := p.afterWebhook(c, refusal, rules); o != nil || !ByAdmission(refusal) {
		return o
	}
	if c.Traits().Effect == manifest.RoutesTraffic {
		return p.afterHostHolder(c)
	}
	// A rule may compare an autoscaler, or the like, with a workload whose manifest changes too.
	names := specValues(c.Wanted, func(path string) bool { return strings.HasSuffix(strings.ToLower(path), "targetref.name") })
	targets := p.where(func(t Change) bool {
		return t.RunsPods() && t.Namespace == c.Namespace && slices.Contains(names, t.Name) && t.changes() &&
			(len(t.Rolls) == 0 || slices.Contains(t.Rolls, ForManifest))
	})
	if len(targets) == 0 || strings.Contains(refusal, webhookIsDown) {
		return nil
	}
	reason := fmt.Sprintf("after %s, because an admission rule refuses it with that as it is now", targets[0].Key)
	return &Obstacle{After: keysOf(targets), Reason: reason}
}

// changes reports whether the dry run found a difference. An object whose dry run was refused has no action yet.
func (c Change) changes() bool { return c.Action != Keep && c.Action != "" }

// changing finds the other live objects that match, among those that this deploy changes or drops.
func (p Plan) changing(c Change, match func(manifest.Key, *manifest.Object) bool) []*manifest.Object {
	objects := p.obsolete()
	for _, other := range p.Changes {
		if other.Live != nil && other.changes() && other.Key != c.Key {
			objects = append(objects, other.Live)
		}
	}
	return slices.DeleteFunc(objects, func(o *manifest.Object) bool { return !match(manifest.KeyOf(o), o) })
}

// afterChanging returns an obstacle that ends once this deploy has changed or deleted the objects, or nil for none.
func (p Plan) afterChanging(objects []*manifest.Object, reason string) *Obstacle {
	if len(objects) == 0 {
		return nil
	}
	o := &Obstacle{Reason: fmt.Sprintf(reason, manifest.KeyOf(objects[0]))}
	for _, object := range objects {
		if c, wanted := p.find(manifest.KeyOf(object)); wanted {
			o.After = append(o.After, c.Key)
		} else {
			o.Remove = append(o.Remove, object)
		}
	}
	return o
}

// refusedBy returns a test for the objects that make up the rule which a refusal names.
func (p Plan) refusedBy(c Change, refusal string) func(manifest.Key, *manifest.Object) bool {
	policy, quota := policyName.FindStringSubmatch(refusal), quotaName.FindStringSubmatch(refusal)
	webhooks, _ := p.webhook(refusal)
	return func(key manifest.Key, _ *manifest.Object) bool {
		switch key.GroupKind() {
		case manifest.AdmissionPolicy:
			return policy != nil && key.Name == policy[1]
		case manifest.AdmissionPolicyBinding:
			return policy != nil && key.Name == policy[2]
		case manifest.Quota:
			return quota != nil && key.Name == quota[1] && key.Namespace == c.Namespace
		case manifest.LimitRange:
			return key.Namespace == c.Namespace && strings.Contains(refusal, " usage per ")
		case manifest.Namespace:
			return key.Name == c.Namespace && strings.Contains(refusal, "violates PodSecurity")
		case manifest.StorageClass:
			return c.Is(manifest.Claim) && strings.Contains(refusal, "must support resize")
		}
		return key == webhooks
	}
}

// webhook finds the app's configuration that has the webhook which refused, and the Service that the webhook calls.
func (p Plan) webhook(refusal string) (configuration, service manifest.Key) {
	if match := webhookService.FindStringSubmatch(refusal); match != nil {
		service = serviceKey(match[2], match[1])
	}
	name := webhookName.FindStringSubmatch(refusal)
	for _, live := range p.existing() {
		key := manifest.KeyOf(live)
		if name == nil || !key.Is(manifest.ValidatingWebhooks, manifest.MutatingWebhooks) {
			continue
		}
		// Both kinds have the fields that are read here, and the API server has validated them.
		typed, _ := manifest.As[admissionv1.ValidatingWebhookConfiguration](live)
		for _, webhook := range typed.Webhooks {
			var called manifest.Key
			if s := webhook.ClientConfig.Service; s != nil {
				called = serviceKey(s.Namespace, s.Name)
			}
			if webhook.Name == name[1] && (service.Name == "" || service == called) {
				return key, called
			}
		}
	}
	return manifest.Key{}, service
}

// afterWebhook adds to an obstacle, which may be nil, the wait for a webhook that the app serves and that is down or changes.
func (p Plan) afterWebhook(c Change, refusal string, o *Obstacle) *Obstacle {
	_, key := p.webhook(refusal)
	service, ours := p.find(key)
	if !ours || o != nil && len(o.Remove) > 0 {
		return o
	}
	backends := p.backends(service.Wanted)
	needsIt := func(b Change) bool { return b.Key == c.Key || slices.Contains(podRefs(b.Wanted), c.Key) }
	if c.Key == key || slices.ContainsFunc(backends, needsIt) {
		return o // The webhook cannot come up without this very change.
	}
	if o == nil {
		changes := slices.ContainsFunc(append(backends, service), func(c Change) bool { return c.Action != Keep })
		if !changes && (len(backends) == 0 || !strings.Contains(refusal, webhookIsDown)) {
			return nil
		}
		o = &Obstacle{}
	}
	o.After, o.Await = append(o.After, key), keysOf(backends)
	o.Reason = fmt.Sprintf("once the webhook behind %s is ready, because that refuses it now", key)
	return o
}

// afterHostHolder is for a route whose host another route of the app has now. Some ingress controllers allow only one.
func (p Plan) afterHostHolder(c Change) *Obstacle {
	hosts := specValues(c.Wanted, hostField.MatchString)
	holders := p.changing(c, func(key manifest.Key, live *manifest.Object) bool {
		return key.Is(c.GroupKind()) && overlap(specValues(live, hostField.MatchString), hosts)
	})
	o := p.afterChanging(holders, "after %s has given up its host")
	if len(holders) == 1 && len(o.Remove) == 1 { // Under the old route's name, the new one is refused only for another fault.
		o.Trial = c.Wanted.DeepCopy()
		o.Trial.SetName(holders[0].GetName())
		o.Trial.SetNamespace(holders[0].GetNamespace())
	}
	return o
}

// RefusalAdvice says how to get past a refusal that nothing in this deploy is known to end. It may be empty.
func (p Plan) RefusalAdvice(refusal string) string {
	configuration, service := p.webhook(refusal)
	switch down := strings.Contains(refusal, webhookIsDown); {
	case down && configuration.Name != "":
		return fmt.Sprintf("the app's own webhook is down, and blocks this change: run `kubectl delete %s`, and deploy again, which restores it", configuration)
	case down && service.Name != "":
		return fmt.Sprintf("the webhook does not answer: check the pods behind %s in namespace %s, and deploy again", service, service.Namespace)
	case down:
		return "the webhook does not answer: repair or remove it, and deploy again"
	case strings.Contains(refusal, "is already allocated"):
		return "another Service has this port or address, and `kubectl get services -A` shows which: choose a free one, or free this one in a deploy of its own"
	case ByAdmission(refusal):
		return "the rule saw the cluster as it is now: if this object is valid once the rest is deployed, annotate it with " + afterWorkloads.annotation()
	}
	return ""
}
