package config

import (
	"regexp"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation"
)

const maxLabel = validation.DNS1123LabelMaxLength

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

// Label returns the DNS label most like s, which suits an app or an environment. It may be empty.
func Label(s string) string {
	s = strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(s), "-"), "-")
	return strings.TrimRight(s[:min(len(s), maxLabel)], "-")
}

// checkLabel refuses a name that cannot go in Kubernetes labels and object names.
func checkLabel(what, name string, line int) *Error {
	if len(validation.IsDNS1123Label(name)) == 0 {
		return nil
	}
	err := faultf(line, "the %s %q cannot go in Kubernetes names: they take up to %d lower-case letters, digits and inner hyphens", what, name, maxLabel)
	if label := Label(name); label != "" {
		err.Msg += "\n  call it " + label
	}
	return err
}

func validSecretKey(key string) bool { return len(validation.IsConfigMapKey(key)) == 0 }

// isWord reports whether s can be one argument of a program without being taken for an option.
func isWord(s string) bool {
	return s != "" && s[0] != '-' && !strings.ContainsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
}
