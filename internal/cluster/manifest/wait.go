package manifest

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// WaitAnnotation is written by users. With "false", a deploy does not wait for the object.
const WaitAnnotation = prefix + "wait"

// WaitForStatus is the WaitAnnotation of a custom resource whose readers are applied as soon as its status allows,
// with no evidence that its operator has seen the change.
const WaitForStatus = "status"

// CheckWait refuses a WaitAnnotation that has no meaning.
func CheckWait(o *Object) error {
	value, set, _ := unstructured.NestedFieldNoCopy(o.Object, "metadata", "annotations", WaitAnnotation)
	if !set || value == "true" || value == "false" || value == WaitForStatus {
		return nil
	}
	return fmt.Errorf("%s: the annotation %s cannot be %#v\n  use \"true\", \"false\" or %q, in quotes",
		KeyOf(o), WaitAnnotation, value, WaitForStatus)
}

// SkipsWait reports whether the object asks not to be waited for. It may be nil.
func SkipsWait(o *Object) bool { return o != nil && o.GetAnnotations()[WaitAnnotation] == "false" }

// TrustsStatus reports whether the object has WaitForStatus. It may be nil.
func TrustsStatus(o *Object) bool {
	return o != nil && o.GetAnnotations()[WaitAnnotation] == WaitForStatus
}
