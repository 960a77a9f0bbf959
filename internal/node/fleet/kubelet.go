package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/shipit-k8s/shipit/importer"
	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/node/transport"
)

// What the cluster says about a node here only improves a guess, so a user who may not ask, or a
// kubelet that does not answer, is no error.
const askTimeout = 2 * time.Second

type kubeletConfig struct {
	ContainerRuntimeEndpoint   string
	EvictionHard, EvictionSoft map[string]string
	known                      bool
}

func (r *connector) core() *typedcore.CoreV1Client {
	var client *typedcore.CoreV1Client
	switch opts := r.fleet.opts; {
	case opts.REST == nil:
	case opts.HTTP != nil:
		client, _ = typedcore.NewForConfigAndClient(opts.REST, opts.HTTP)
	default:
		client, _ = typedcore.NewForConfig(opts.REST)
	}
	return client
}

func (r *connector) kubelet(ctx context.Context) *kubeletConfig {
	r.configOnce.Do(func() {
		var answer struct{ KubeletConfig kubeletConfig }
		r.config = &answer.KubeletConfig
		if core := r.core(); core != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), askTimeout)
			defer cancel()
			data, err := core.RESTClient().Get().Resource("nodes").Name(r.node.Name).SubResource("proxy", "configz").
				SetHeader("Accept", "application/json").MaxRetries(0).DoRaw(ctx)
			r.config.known = err == nil && json.Unmarshal(data, &answer) == nil
		}
	})
	return r.config
}

// pods lists those that the API server has on the node.
func (r *connector) pods(ctx context.Context) ([]corev1.Pod, error) {
	core := r.core()
	if core == nil {
		return nil, errors.ErrUnsupported
	}
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	list, err := core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", r.node.Name).String()})
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// podUIDs returns nil if the API server has no pods on the node, or won't say.
func (r *connector) podUIDs(ctx context.Context) map[string]bool {
	pods, err := r.pods(ctx)
	if err != nil || len(pods) == 0 {
		return nil
	}
	uids := map[string]bool{}
	for _, pod := range pods {
		uids[string(pod.UID)] = true
	}
	return uids
}

func (r *connector) podImages(ctx context.Context) (refs []string, err error) {
	pods, err := r.pods(ctx)
	for _, pod := range pods {
		refs = append(refs, manifest.PodImages(&pod.Spec)...)
	}
	return refs, err
}

// measurement is a measurement of the disk that was started before an import asked for it.
type measurement struct {
	begun  time.Time
	result func() (importer.Disk, error)
}

// Expect says that an image is being built for the node. It measures the disk in the meantime, which
// would otherwise be the slowest step of a small import.
func (n *Node) Expect(ctx context.Context) {
	early := &measurement{time.Now(), sync.OnceValues(func() (importer.Disk, error) {
		return n.connector.measure(ctx, n.store.Runtime().ImageDir)
	})}
	if n.connector.early.CompareAndSwap(nil, early) {
		_, _ = early.result() // whoever needs the result gets the error
	}
}

// disk describes the file system that holds dir.
func (r *connector) disk(ctx context.Context, dir string) (importer.Disk, error) {
	if early := r.early.Swap(nil); early != nil && time.Since(early.begun) < 5*time.Second {
		if disk, err := early.result(); err == nil {
			return disk, nil
		}
	}
	return r.measure(ctx, dir)
}

func (r *connector) measure(ctx context.Context, dir string) (importer.Disk, error) {
	var wg sync.WaitGroup
	wg.Go(func() { r.kubelet(ctx) })
	free, total, err := transport.Disk(ctx, r.host, r.prefix, dir)
	wg.Wait()
	if err != nil {
		return importer.Disk{}, err
	}
	return importer.Disk{Free: free, Total: total, Reserve: reserve(r.kubelet(ctx), r.node, dir, free, total)}, nil
}

// reserve is the free space below which the kubelet evicts pods. Where its configuration cannot be
// read, the distribution's default is used.
func reserve(config *kubeletConfig, node *corev1.Node, dir string, free, total int64) (bytes int64) {
	if config.known {
		for _, signal := range []string{"imagefs.available", "nodefs.available"} {
			bytes = max(bytes, threshold(config.EvictionHard[signal], total), threshold(config.EvictionSoft[signal], total))
		}
		return bytes
	}
	switch {
	case strings.Contains(dir, "/rancher/"):
		bytes = threshold("5%", total)
	case strings.Contains(dir, "/microk8s/"):
		bytes = threshold("1Gi", total)
	default:
		bytes = threshold("15%", total)
	}
	pressed := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeDiskPressure && c.Status == corev1.ConditionTrue
	})
	if free < bytes && !pressed {
		return 0 // the kubelet reports no pressure below the default, so that is not its setting
	}
	return bytes
}

// threshold reads "10%" or "1Gi". To the kubelet, 100% means none.
func threshold(text string, total int64) int64 {
	if number, ok := strings.CutSuffix(text, "%"); ok {
		if percent, err := strconv.ParseFloat(number, 64); err == nil && percent > 0 && percent < 100 {
			return int64(float64(total) * percent / 100)
		}
		return 0
	}
	if quantity, err := resource.ParseQuantity(text); err == nil {
		return quantity.Value()
	}
	return 0
}
