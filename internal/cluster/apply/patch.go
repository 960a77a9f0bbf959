package apply

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// sideManager is the field manager of the few writes that come from no manifest, so that no apply undoes them.
const sideManager = manifest.FieldManager + "-edit"

type metadataPatch struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// managersPatch replaces an object's managedFields, unless the object has changed since it was read.
type managersPatch struct {
	ResourceVersion string                      `json:"resourceVersion"`
	ManagedFields   []metav1.ManagedFieldsEntry `json:"managedFields"`
}

// patch sends a JSON merge patch.
func (c Client) patch(ctx context.Context, ref manifest.Ref, patch any, options metav1.PatchOptions) (*manifest.Object, error) {
	resource, err := c.resource(ctx, ref)
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(patch)
	if err != nil {
		return nil, err
	}
	return resource.Patch(ctx, ref.Name, types.MergePatchType, body, options)
}

func (c Client) merge(ctx context.Context, ref manifest.Ref, manager string, patch any) error {
	if _, err := c.patch(ctx, ref, patch, metav1.PatchOptions{FieldManager: manager}); err != nil {
		return fmt.Errorf("updating %s: %w", ref.Key, err)
	}
	return nil
}

// DescribeRevision sets the change-cause of a ControllerRevision. The controller does that only when it
// creates a revision, not when it reuses one for an earlier template.
func (c Client) DescribeRevision(ctx context.Context, namespace, name, cause string) error {
	ref := manifest.NewRef(manifest.ControllerRevision.WithVersion("v1"), namespace, name)
	revision, err := c.Get(ctx, ref)
	if err != nil || revision == nil || cause == "" || revision.GetAnnotations()[manifest.CauseAnnotation] == cause {
		return err
	}
	return c.merge(ctx, ref, sideManager, map[string]metadataPatch{"metadata": {Annotations: map[string]string{manifest.CauseAnnotation: cause}}})
}

// Restart gives a workload a new revision with the same pod spec, as `kubectl rollout restart` does, and its cause in
// the same write. The time has nanoseconds, so that two restarts in one second are two revisions.
func (c Client) Restart(ctx context.Context, workload manifest.Ref, cause string) (*manifest.Object, error) {
	patch := &manifest.Object{}
	patch.SetGroupVersionKind(workload.GroupVersionKind())
	manifest.SetAnnotation(patch, manifest.CauseAnnotation, cause)
	manifest.SetTemplateAnnotation(patch, manifest.RestartedAnnotation, time.Now().UTC().Format(time.RFC3339Nano))
	restarted, err := c.patch(ctx, workload, patch, metav1.PatchOptions{FieldManager: sideManager})
	if err != nil {
		return nil, fmt.Errorf("restarting %s: %w", workload.Key, err)
	}
	return restarted, nil
}

// Adopt puts the app's labels on an object that a controller made for it, such as a StatefulSet's claim.
func (c Client) Adopt(ctx context.Context, object *manifest.Object) error {
	return c.merge(ctx, manifest.RefOf(object), sideManager, map[string]metadataPatch{"metadata": {Labels: c.Owner.Labels()}})
}

// AddMissingKeys adds to a live ConfigMap or Secret those of the wanted keys that it lacks. They are written
// as manifest.EarlyManager, whose fields the next apply takes over. The function returned removes them.
func (c Client) AddMissingKeys(ctx context.Context, live, wanted *manifest.Object) (func(context.Context) error, error) {
	add, remove := map[string]map[string]any{}, map[string]map[string]any{}
	has := manifest.Data(live)
	for _, field := range []string{"data", "binaryData"} {
		values, _ := wanted.Object[field].(map[string]any)
		for key, value := range values {
			if _, present := has[key]; present {
				continue
			}
			if add[field] == nil {
				add[field], remove[field] = map[string]any{}, map[string]any{}
			}
			add[field][key], remove[field][key] = value, nil
		}
	}
	if len(add) == 0 {
		return func(context.Context) error { return nil }, nil
	}
	ref := manifest.RefOf(live)
	return func(ctx context.Context) error { return c.merge(ctx, ref, manifest.EarlyManager, remove) }, c.merge(ctx, ref, manifest.EarlyManager, add)
}
