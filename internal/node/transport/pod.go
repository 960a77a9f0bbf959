package transport

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedbatch "k8s.io/client-go/kubernetes/typed/batch/v1"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// Pod is a node reached through a helper pod, which is started on first use.
type Pod struct {
	cfg                 *rest.Config
	core                *typedcore.CoreV1Client
	batch               *typedbatch.BatchV1Client
	node, image, socket string

	mu        sync.Mutex
	job, pod  string
	heartbeat *Process
	closed    bool
	// privateMounts says that the node has refused mount propagation, as one without systemd may.
	privateMounts bool
}

var errPrivateMounts = errors.New("the node does not allow mount propagation")

// AdviceSELinux is for a helper pod that is kept from containerd.
const AdviceSELinux = "an enforcing SELinux policy, such as Talos's, keeps every pod from containerd's socket: use `via: ssh`, or set `registry` to push the images instead"

// NewPod returns a host on the node. Client is one for cfg, or nil. Socket is the one to be reached,
// if it is known.
func NewPod(cfg *rest.Config, client *http.Client, node, image, socket string) (_ *Pod, err error) {
	cfg = rest.CopyConfig(cfg)
	cfg.QPS, cfg.WarningHandler = -1, rest.NoWarnings{}
	if client == nil {
		if client, err = rest.HTTPClientFor(cfg); err != nil {
			return nil, err
		}
	}
	core, errCore := typedcore.NewForConfigAndClient(cfg, client)
	batch, errBatch := typedbatch.NewForConfigAndClient(cfg, client)
	return &Pod{cfg: cfg, core: core, batch: batch, node: node, image: cmp.Or(image, defaultHelperImage), socket: socket}, errors.Join(errCore, errBatch)
}

func (*Pod) String() string { return "helper pod" }

// Prepare starts the helper unless it is running, and returns its name. That may take a pull of its image.
func (h *Pod) Prepare(ctx context.Context) (pod string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed {
		return "", errors.New("the helper pod has been removed")
	}
	if h.heartbeat != nil {
		select {
		case <-h.heartbeat.done: // and the helper has ended with it
		default:
			return h.pod, nil
		}
	}
	h.remove()
	err = h.launch(ctx)
	if errors.Is(err, errPrivateMounts) {
		h.remove()
		h.privateMounts = true
		err = h.launch(ctx)
	}
	if err != nil {
		h.remove()
		if apierrors.IsForbidden(err) {
			err = fmt.Errorf("%w\n  `via: pod` needs to run Jobs, and to attach to and exec in pods, in namespace %s", err, HelperNamespace)
		}
		return "", fmt.Errorf("starting a helper pod: %w", err)
	}
	return h.pod, nil
}

// Start runs the program in the helper, which sees the node's files under PodPrefix.
func (h *Pod) Start(ctx context.Context, argv []string) (*Process, error) {
	pod, err := h.Prepare(ctx)
	if err != nil {
		return nil, err
	}
	return podStream(ctx, h.cfg, HelperNamespace, pod, "exec", url.Values{"container": {helperContainer}, "command": argv})
}

func (h *Pod) launch(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, 5*time.Minute, errors.New("the pod was not running after 5 minutes"))
	defer cancel()
	jobs, wanted := h.batch.Jobs(HelperNamespace), helperJob(h.node, h.image, h.socket, !h.privateMounts)
	job, err := jobs.Create(ctx, wanted, metav1.CreateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = h.core.Namespaces().Create(ctx, helperNamespace(), metav1.CreateOptions{})
		if err == nil || apierrors.IsAlreadyExists(err) {
			job, err = jobs.Create(ctx, wanted, metav1.CreateOptions{})
		}
	}
	if err != nil {
		return err
	}
	h.job = job.Name
	if h.pod, err = h.awaitPod(ctx); err != nil {
		return err
	}
	heartbeat, err := podStream(ctx, h.cfg, HelperNamespace, h.pod, "attach", url.Values{"container": {helperContainer}})
	if err != nil {
		return err
	}
	h.heartbeat = heartbeat
	go func() {
		for {
			if _, err := io.WriteString(heartbeat.stdin, "alive\n"); err != nil {
				return
			}
			select {
			case <-heartbeat.done:
				return
			case <-time.After(5 * time.Second):
			}
		}
	}()
	return nil
}

func (h *Pod) awaitPod(ctx context.Context) (string, error) {
	start := time.Now()
	for {
		pods, err := h.core.Pods(HelperNamespace).List(ctx, metav1.ListOptions{LabelSelector: "job-name=" + h.job})
		if err != nil {
			return "", cmp.Or(context.Cause(ctx), err)
		}
		waited := time.Since(start)
		if len(pods.Items) > 0 {
			pod := &pods.Items[0]
			if pod.Status.Phase == corev1.PodRunning {
				return pod.Name, nil
			}
			if err := h.permanentFailure(pod, waited); err != nil {
				return "", err
			}
		} else if waited > 10*time.Second {
			return "", h.whyNoPod(ctx)
		}
		time.Sleep(min(50*time.Millisecond+waited/40, time.Second))
	}
}

func (h *Pod) permanentFailure(pod *corev1.Pod, waited time.Duration) error {
	for _, status := range pod.Status.ContainerStatuses {
		if ended := status.State.Terminated; ended != nil {
			return containerFailure(fmt.Sprintf("%s ended with status %d: %s %s", h.image, ended.ExitCode, ended.Reason, ended.Message))
		}
		if w := status.State.Waiting; w != nil && w.Reason != "" && w.Reason != "ContainerCreating" {
			return containerFailure(fmt.Sprintf("%s: %s: %s", h.image, w.Reason, w.Message))
		}
	}
	switch {
	case pod.Status.Phase == corev1.PodFailed:
		return fmt.Errorf("the node refused the pod: %s %s", pod.Status.Reason, pod.Status.Message)
	case pod.Status.StartTime == nil && waited > time.Minute:
		return errors.New("the node's kubelet did not start the pod within a minute\n  check that the node is running and connected")
	}
	return nil
}

// containerFailure reads what the runtime says of a helper that did not start.
func containerFailure(text string) error {
	switch lower := strings.ToLower(text); {
	case strings.Contains(lower, "not a shared or slave mount"):
		return fmt.Errorf("%w: %s", errPrivateMounts, text)
	case strings.Contains(lower, "selinux"), strings.Contains(lower, "/attr/keycreate"), strings.Contains(lower, "/attr/exec"):
		return fmt.Errorf("%s\n  the helper needs the SELinux type spc_t: install container-selinux on the node, use `via: ssh`, or set `registry`", text)
	}
	return fmt.Errorf("%s\n  set helperImage to an image that the node can get, with sh, timeout, head, df and buildctl or socat", text)
}

func (h *Pod) whyNoPod(ctx context.Context) error {
	events, err := h.core.Events(HelperNamespace).List(ctx, metav1.ListOptions{FieldSelector: "reason=FailedCreate,involvedObject.name=" + h.job})
	if err == nil && len(events.Items) > 0 {
		return fmt.Errorf("%s\n  namespace %s must allow hostPath volumes", events.Items[len(events.Items)-1].Message, HelperNamespace)
	}
	return errors.New("its Job has no pod after 10s\n  check that the cluster's controller manager is running")
}

// Close removes the helper.
func (h *Pod) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	h.remove()
}

// remove need not succeed: without its heartbeat the helper ends, and its Job is then collected.
func (h *Pod) remove() {
	if h.heartbeat != nil {
		h.heartbeat.stop()
	}
	if h.job != "" {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		_ = h.batch.Jobs(HelperNamespace).Delete(ctx, h.job, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	}
	h.job, h.pod, h.heartbeat = "", "", nil
}
