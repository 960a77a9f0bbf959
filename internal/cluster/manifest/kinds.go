package manifest

import "k8s.io/apimachinery/pkg/runtime/schema"

// The kinds that the code refers to by name.
var (
	ConfigMap             = schema.GroupKind{Kind: "ConfigMap"}
	Secret                = schema.GroupKind{Kind: "Secret"}
	ServiceAccount        = schema.GroupKind{Kind: "ServiceAccount"}
	Service               = schema.GroupKind{Kind: "Service"}
	Namespace             = schema.GroupKind{Kind: "Namespace"}
	Pod                   = schema.GroupKind{Kind: "Pod"}
	Claim                 = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	Volume                = schema.GroupKind{Kind: "PersistentVolume"}
	Deployment            = schema.GroupKind{Group: "apps", Kind: "Deployment"}
	StatefulSet           = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}
	DaemonSet             = schema.GroupKind{Group: "apps", Kind: "DaemonSet"}
	ReplicaSet            = schema.GroupKind{Group: "apps", Kind: "ReplicaSet"}
	ReplicationController = schema.GroupKind{Kind: "ReplicationController"}
	Job                   = schema.GroupKind{Group: "batch", Kind: "Job"}
	CronJob               = schema.GroupKind{Group: "batch", Kind: "CronJob"}
	Ingress               = schema.GroupKind{Group: networking, Kind: "Ingress"}
	NetworkPolicy         = schema.GroupKind{Group: networking, Kind: "NetworkPolicy"}
	Autoscaler            = schema.GroupKind{Group: "autoscaling", Kind: "HorizontalPodAutoscaler"}
	EndpointSlice         = schema.GroupKind{Group: "discovery.k8s.io", Kind: "EndpointSlice"}
	Endpoints             = schema.GroupKind{Kind: "Endpoints"}
	Quota                 = schema.GroupKind{Kind: "ResourceQuota"}
	LimitRange            = schema.GroupKind{Kind: "LimitRange"}
	StorageClass          = schema.GroupKind{Group: "storage.k8s.io", Kind: "StorageClass"}
	PriorityClass         = schema.GroupKind{Group: "scheduling.k8s.io", Kind: "PriorityClass"}
	RuntimeClass          = schema.GroupKind{Group: "node.k8s.io", Kind: "RuntimeClass"}
	ControllerRevision    = schema.GroupKind{Group: "apps", Kind: "ControllerRevision"}
	CRD                   = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
)

// The kinds that configure admission control.
var (
	MutatingWebhooks       = schema.GroupKind{Group: admission, Kind: "MutatingWebhookConfiguration"}
	ValidatingWebhooks     = schema.GroupKind{Group: admission, Kind: "ValidatingWebhookConfiguration"}
	AdmissionPolicy        = schema.GroupKind{Group: admission, Kind: "ValidatingAdmissionPolicy"}
	AdmissionPolicyBinding = schema.GroupKind{Group: admission, Kind: "ValidatingAdmissionPolicyBinding"}
)

const (
	gateway    = "gateway.networking.k8s.io"
	networking = "networking.k8s.io"
	rbac       = "rbac.authorization.k8s.io"
	admission  = "admissionregistration.k8s.io"
)

// Stage says when a kind is applied. What a pod needs comes before the pod, and what could refuse
// or reroute requests comes after the pods that answer them.
type Stage int

// The stages, in order.
const (
	Definitions Stage = iota
	Policies
	Resources
	CustomResources
	Workloads
	Routes
)

// Wait says how a deploy waits for a kind.
type Wait int

// The ways to wait.
const (
	NoWait Wait = iota
	// WaitForRevision waits for the pods of the revision that `kubectl rollout history` lists last.
	WaitForRevision
	// WaitForPods waits for pods that have no revisions.
	WaitForPods
)

// Effect is what a new object of a kind does to pods that are already running. It decides whether
// the object may be applied before the pre hooks.
type Effect int

// The effects.
const (
	// UnknownEffect is that of every kind that is not in the table.
	UnknownEffect Effect = iota
	// NoEffect kinds do nothing to a pod unless they select it, share something with it, or are referred to by it.
	NoEffect
	// Provides is for custom resources that are known to make a Secret, a volume or a database.
	Provides
	// LimitsPods kinds apply to every pod that is created in their namespace.
	LimitsPods
	// RoutesTraffic kinds send requests to the Services that they name.
	RoutesTraffic
	// ActsAtOnce kinds run, scale, protect or refuse something as soon as they exist.
	ActsAtOnce
)

// Traits is how shipit treats a kind.
type Traits struct {
	Stage Stage
	// Template is the path of the pod template, empty for a Pod itself. It is nil if the kind runs no pods.
	Template []string
	Wait     Wait
	Effect   Effect
	// NoVolumes marks a custom resource whose operator is known to make and delete no volume. Routes need no mark.
	NoVolumes bool
	// Shared kinds may be declared by several apps, and are deleted by none.
	Shared bool
}

var specTemplate = []string{"spec", "template"}

var kinds = map[schema.GroupKind]Traits{
	Namespace: {Stage: Definitions, Effect: NoEffect, Shared: true},
	CRD:       {Stage: Definitions, Effect: NoEffect, Shared: true},

	Quota:         {Stage: Policies, Effect: LimitsPods},
	LimitRange:    {Stage: Policies, Effect: LimitsPods},
	PriorityClass: {Stage: Policies, Effect: NoEffect},
	RuntimeClass:  {Stage: Policies, Effect: NoEffect},
	StorageClass:  {Stage: Policies, Effect: NoEffect},
	{Group: networking, Kind: "IngressClass"}: {Stage: Policies, Effect: ActsAtOnce},
	ServiceAccount:                     {Stage: Policies, Effect: NoEffect},
	{Group: rbac, Kind: "Role"}:        {Stage: Policies, Effect: NoEffect},
	{Group: rbac, Kind: "ClusterRole"}: {Stage: Policies, Effect: NoEffect},

	{Group: rbac, Kind: "RoleBinding"}:        {Stage: Resources, Effect: NoEffect},
	{Group: rbac, Kind: "ClusterRoleBinding"}: {Stage: Resources, Effect: NoEffect},
	ConfigMap:     {Stage: Resources, Effect: NoEffect},
	Secret:        {Stage: Resources, Effect: NoEffect},
	Volume:        {Stage: Resources, Effect: NoEffect},
	Claim:         {Stage: Resources, Effect: NoEffect},
	Service:       {Stage: Resources, Effect: NoEffect},
	NetworkPolicy: {Stage: Resources, Effect: NoEffect},
	EndpointSlice: {Stage: Resources, Effect: NoEffect},
	Endpoints:     {Stage: Resources, Effect: NoEffect},

	{Group: "bitnami.com", Kind: "SealedSecret"}:                       {Stage: CustomResources, Effect: Provides, NoVolumes: true},
	{Group: "external-secrets.io", Kind: "ExternalSecret"}:             {Stage: CustomResources, Effect: Provides, NoVolumes: true},
	{Group: "cert-manager.io", Kind: "Certificate"}:                    {Stage: CustomResources, Effect: Provides, NoVolumes: true},
	{Group: "secrets-store.csi.x-k8s.io", Kind: "SecretProviderClass"}: {Stage: CustomResources, Effect: Provides, NoVolumes: true},
	{Group: "postgresql.cnpg.io", Kind: "Cluster"}:                     {Stage: CustomResources, Effect: Provides},
	{Group: "k8s.mariadb.com", Kind: "MariaDB"}:                        {Stage: CustomResources, Effect: Provides},

	{Group: "cert-manager.io", Kind: "Issuer"}:                 {Stage: CustomResources, NoVolumes: true},
	{Group: "cert-manager.io", Kind: "ClusterIssuer"}:          {Stage: CustomResources, NoVolumes: true},
	{Group: "external-secrets.io", Kind: "SecretStore"}:        {Stage: CustomResources, NoVolumes: true},
	{Group: "external-secrets.io", Kind: "ClusterSecretStore"}: {Stage: CustomResources, NoVolumes: true},
	{Group: "monitoring.coreos.com", Kind: "ServiceMonitor"}:   {Stage: CustomResources, NoVolumes: true},
	{Group: "monitoring.coreos.com", Kind: "PodMonitor"}:       {Stage: CustomResources, NoVolumes: true},
	{Group: "monitoring.coreos.com", Kind: "PrometheusRule"}:   {Stage: CustomResources, NoVolumes: true},
	{Group: "traefik.io", Kind: "Middleware"}:                  {Stage: CustomResources, NoVolumes: true},
	{Group: "keda.sh", Kind: "ScaledObject"}:                   {Stage: CustomResources, NoVolumes: true},
	{Group: gateway, Kind: "Gateway"}:                          {Stage: CustomResources, NoVolumes: true},

	{Group: "policy", Kind: "PodDisruptionBudget"}: {Stage: CustomResources, Effect: ActsAtOnce},
	AdmissionPolicy:        {Stage: CustomResources, Effect: ActsAtOnce},
	AdmissionPolicyBinding: {Stage: CustomResources, Effect: ActsAtOnce},
	{Group: admission, Kind: "MutatingAdmissionPolicy"}:        {Stage: CustomResources, Effect: ActsAtOnce},
	{Group: admission, Kind: "MutatingAdmissionPolicyBinding"}: {Stage: CustomResources, Effect: ActsAtOnce},

	Deployment:            {Stage: Workloads, Template: specTemplate, Wait: WaitForRevision, Effect: NoEffect},
	StatefulSet:           {Stage: Workloads, Template: specTemplate, Wait: WaitForRevision, Effect: NoEffect},
	DaemonSet:             {Stage: Workloads, Template: specTemplate, Wait: WaitForRevision, Effect: NoEffect},
	ReplicaSet:            {Stage: Workloads, Template: specTemplate, Wait: WaitForPods, Effect: NoEffect},
	ReplicationController: {Stage: Workloads, Template: specTemplate, Wait: WaitForPods, Effect: NoEffect},
	Job:                   {Stage: Workloads, Template: specTemplate, Wait: WaitForPods, Effect: ActsAtOnce},
	CronJob:               {Stage: Workloads, Template: []string{"spec", "jobTemplate", "spec", "template"}, Effect: ActsAtOnce},
	Pod:                   {Stage: Workloads, Template: []string{}, Wait: WaitForPods, Effect: NoEffect},

	Ingress:                                                {Stage: Routes, Effect: RoutesTraffic},
	{Group: gateway, Kind: "HTTPRoute"}:                    {Stage: Routes, Effect: RoutesTraffic},
	{Group: gateway, Kind: "GRPCRoute"}:                    {Stage: Routes, Effect: RoutesTraffic},
	{Group: gateway, Kind: "TLSRoute"}:                     {Stage: Routes, Effect: RoutesTraffic},
	{Group: gateway, Kind: "TCPRoute"}:                     {Stage: Routes, Effect: RoutesTraffic},
	{Group: gateway, Kind: "UDPRoute"}:                     {Stage: Routes, Effect: RoutesTraffic},
	{Group: "traefik.io", Kind: "IngressRoute"}:            {Stage: Routes, Effect: RoutesTraffic},
	{Group: "traefik.io", Kind: "IngressRouteTCP"}:         {Stage: Routes, Effect: RoutesTraffic},
	{Group: "traefik.io", Kind: "IngressRouteUDP"}:         {Stage: Routes, Effect: RoutesTraffic},
	{Group: "networking.istio.io", Kind: "VirtualService"}: {Stage: Routes, Effect: RoutesTraffic},
	{Group: "projectcontour.io", Kind: "HTTPProxy"}:        {Stage: Routes, Effect: RoutesTraffic},
	{Group: "route.openshift.io", Kind: "Route"}:           {Stage: Routes, Effect: RoutesTraffic},

	Autoscaler: {Stage: Routes, Effect: ActsAtOnce},
	{Group: "apiregistration.k8s.io", Kind: "APIService"}: {Stage: Routes, Effect: ActsAtOnce},
	MutatingWebhooks:   {Stage: Routes, Effect: ActsAtOnce},
	ValidatingWebhooks: {Stage: Routes, Effect: ActsAtOnce},
}

// Traits looks up the object's kind.
func (k Key) Traits() Traits {
	if traits, known := kinds[k.GroupKind()]; known {
		return traits
	}
	return Traits{Stage: CustomResources, Effect: UnknownEffect}
}

// RunsPods reports whether the object is one of Kubernetes' own workloads.
func (k Key) RunsPods() bool { return k.Traits().Template != nil }

// HasRevisions reports whether `kubectl rollout history` knows the kind.
func (k Key) HasRevisions() bool { return k.Traits().Wait == WaitForRevision }

// Awaited reports whether a deploy waits for the object's pods.
func (k Key) Awaited() bool { return k.Traits().Wait != NoWait }

// Shared reports whether the object is one that several apps may declare and none may delete.
func (k Key) Shared() bool { return k.Traits().Shared }
