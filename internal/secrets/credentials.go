package secrets

import (
	"net/url"
	"regexp"
)

const (
	shortestDistinctive = 8
	// A longer value is a bundle or a dashboard, and searching it would slow every command.
	longestSearched = 16 << 10
)

var (
	// credentialSetting matches a setting that is named like a credential. Its first group is the value.
	credentialSetting = regexp.MustCompile(`(?i)(?:password|passwd|[^a-z]pass|token|` +
		`(?:api|secret|private|access)_?key|client_?secret)["']?[ \t]*[:=][ \t]*["']?([^\s"',}]+)`)
	// notACredential matches a reference, a template, a nested value, SOPS ciphertext, a switch, a
	// workflow's permission, and the version of a package such as jsonwebtoken.
	notACredential = regexp.MustCompile(
		`^([#{\[$*&<~]|ENC\[|(true|false|null|read|write|none|[\^>=]*\d{1,3}(\.\d+){1,2})$)`)
	urlPassword = regexp.MustCompile(`://[^\s/:@]*:([^\s/@]+)@`)
	plainWord   = regexp.MustCompile(`^[a-z]{1,11}$`)
)

// IsPlainWord reports whether a value is a setting or a default, such as "production" or "postgres", which also
// stands in harmless text.
func IsPlainWord(value string) bool { return plainWord.MatchString(value) }

// isDistinctive reports whether a likely password can be masked without hiding harmless text.
func isDistinctive(value string) bool {
	return len(value) >= shortestDistinctive && !IsPlainWord(value)
}

// Credentials lists the passwords and tokens that dotenv, YAML, JSON or INI text spells out.
func Credentials(text string) (values []string) {
	for _, match := range credentialSetting.FindAllStringSubmatch(text, -1) {
		if !notACredential.MatchString(match[1]) {
			values = append(values, match[1])
		}
	}
	return values
}

// credentialsInside lists the passwords in values that are URLs or files of settings. A program that takes such
// a value apart may print the password alone.
func credentialsInside(values []string) (found []string) {
	for _, value := range values {
		if len(value) > longestSearched {
			continue
		}
		parts := Credentials(value)
		for _, match := range urlPassword.FindAllStringSubmatch(value, -1) {
			unescaped, _ := url.PathUnescape(match[1]) // it is empty if the password has a bare %
			parts = append(parts, match[1], unescaped)
		}
		for _, part := range parts {
			if isDistinctive(part) && !notACredential.MatchString(part) {
				found = append(found, part)
			}
		}
	}
	return found
}
