package manifest

// The roles of the Secrets in which shipit keeps what it knows of an app's charts.
const (
	// RendersRole holds the charts' last output.
	RendersRole = "renders"
	// GeneratedRole holds the passwords that charts have generated, without which a kept volume may be useless.
	GeneratedRole = "generated"
)

// KeepAnnotation is how a chart asks that an object is never deleted.
const KeepAnnotation = "helm.sh/resource-policy"

// ChartSecret names the owner's Secret of one of those roles.
func (o Owner) ChartSecret(role string) Ref {
	return SecretRef(o.Namespace, "shipit."+role+"."+o.Name())
}
