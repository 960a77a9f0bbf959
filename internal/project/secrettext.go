package project

import (
	"encoding/base64"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/shipit-k8s/shipit/internal/secrets"
)

// shortestSecretValue keeps a port or a "true" in a Secret from making most files secret.
const shortestSecretValue = 6

var (
	// privateKeys match PEM, OpenSSH, PGP and PuTTY keys, also inside JSON, and age identities. Each begins
	// with fixed text, which makes the search of a large file much faster than one pattern would.
	privateKeys = []*regexp.Regexp{
		regexp.MustCompile(`-----BEGIN [A-Z0-9 ]*PRIVATE KEY`),
		regexp.MustCompile(`PuTTY-User-Key-File-\d`),
		regexp.MustCompile(`AGE-SECRET-KEY-[A-Z0-9-]{20}`),
	}
	// encodedPEM matches the start of a PEM block in base64, as a kubeconfig has it.
	encodedPEM = regexp.MustCompile(`LS0tLS1CRUdJTi[A-Za-z0-9+/]{34}`)
	// A token is one word. Its random part is longer than the parts of a version or a host's name are.
	tokenWord      = regexp.MustCompile(`^[\w+/=.:-]{16,}$`)
	randomPart     = regexp.MustCompile(`[[:alnum:]]{12,}`)
	secretManifest = regexp.MustCompile(`(?m)^kind:\s*["']?Secret["']?\s*$`)
)

// searchFile passes a file's text to found in overlapping parts, so that a large file needs little memory.
func searchFile(path string, found func(text string) bool) (bool, error) {
	const partSize, overlap = 4 << 20, 64 << 10
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer func() { _ = file.Close() }()
	text := transform.NewReader(file, unicode.BOMOverride(transform.Nop))
	for tail := ""; ; {
		part, err := io.ReadAll(io.LimitReader(text, partSize))
		if err != nil {
			return false, err
		}
		if found(tail + string(part)) {
			return true, nil
		}
		if len(part) < partSize {
			return false, nil
		}
		tail = string(part[partSize-overlap:])
	}
}

func containsPrivateKey(text string) bool {
	for _, encoded := range encodedPEM.FindAllString(text, -1) {
		if start, _ := base64.StdEncoding.DecodeString(encoded); containsPrivateKey(string(start)) {
			return true
		}
	}
	return slices.ContainsFunc(privateKeys, func(key *regexp.Regexp) bool { return key.MatchString(text) })
}

// isBareToken reports whether a text is one word with a long run of mixed letters and digits.
func isBareToken(text string) bool {
	const longest, digits = 4 << 10, "0123456789"
	word := strings.TrimSpace(text)
	isMixed := func(part string) bool { return strings.ContainsAny(part, digits) && strings.Trim(part, digits) != "" }
	return len(word) <= longest && tokenWord.MatchString(word) &&
		slices.ContainsFunc(randomPart.FindAllString(word, -1), isMixed)
}

// containsValue reports whether a text has one of the values, as it is or in base64.
func containsValue(text string, values []string) bool {
	return slices.ContainsFunc(values, func(value string) bool {
		trimmed := strings.TrimSpace(value)
		return len(trimmed) >= shortestSecretValue &&
			(strings.Contains(text, trimmed) || strings.Contains(text, base64.StdEncoding.EncodeToString([]byte(value))))
	})
}

// isSettingsFile tells dotenv, YAML, JSON and INI files from source code, where `token = x` is no secret.
func isSettingsFile(path string) bool {
	name := strings.ToLower(filepath.Base(path))
	extensions := []string{"", ".env", ".yaml", ".yml", ".json", ".properties", ".npmrc", ".ini", ".conf", ".tfvars"}
	return strings.HasPrefix(name, ".env") || slices.Contains(extensions, filepath.Ext(name))
}

// statesCredential reports whether settings spell out a password or a token, or are a Secret in plain
// text. That finds the secrets of environments which cannot be rendered on this machine.
func statesCredential(text string) bool {
	isProgram := strings.HasPrefix(text, "#!") || strings.Contains(text, "\x00")
	if isProgram || strings.Contains(text, "encryptedData:") { // the latter is a SealedSecret
		return false
	}
	return secretManifest.MatchString(text) && !strings.Contains(text, "ENC[") || len(secrets.Credentials(text)) > 0
}

// feedsValue reports whether a chart's values have a string that is part of a secret value, as a
// password is part of a connection URL.
func feedsValue(text string, values []string) bool {
	var document map[string]yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return false
	}
	if _, isManifest := document["kind"]; isManifest {
		return false
	}
	all := strings.Join(values, "\n")
	var feeds func(node *yaml.Node) bool
	feeds = func(node *yaml.Node) bool {
		for i, child := range node.Content {
			isKey := node.Kind == yaml.MappingNode && i%2 == 0
			if !isKey && feeds(child) {
				return true
			}
		}
		return len(node.Value) >= shortestSecretValue && strings.Contains(all, node.Value)
	}
	for _, node := range document {
		if feeds(&node) {
			return true
		}
	}
	return false
}
