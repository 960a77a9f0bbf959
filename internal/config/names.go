package config

import (
	"regexp"
	"strings"
	"unicode"
)

const maxLabel, maxObjectName = 63, 253

var (
	labelPattern      = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`)
	objectNamePattern = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$`)
	secretKeyPattern  = regexp.MustCompile(`^[-._a-zA-Z0-9]+$`)
	notInLabel        = regexp.MustCompile(`[^a-z0-9]+`)
)

// Label returns the DNS label most like s, which suits an app or an environment. It may be empty.
func Label(s string) string {
	s = strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(s), "-"), "-")
	return strings.TrimRight(s[:min(len(s), maxLabel)], "-")
}

// checkLabel refuses a name that cannot go in Kubernetes labels and object names.
func checkLabel(what, name string, line int) *Error {
	if len(name) <= maxLabel && labelPattern.MatchString(name) {
		return nil
	}
	err := faultf(line, "the %s %q cannot go in Kubernetes names: they take up to %d lower-case letters, digits and inner hyphens", what, name, maxLabel)
	if label := Label(name); label != "" {
		err.Msg += "\n  call it " + label
	}
	return err
}

func validSecretKey(key string) bool {
	return len(key) <= maxObjectName && secretKeyPattern.MatchString(key) && key != "." && !strings.HasPrefix(key, "..")
}

// isWord reports whether s can be one argument of a program without being taken for an option.
func isWord(s string) bool {
	return s != "" && s[0] != '-' && !strings.ContainsFunc(s, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) })
}
