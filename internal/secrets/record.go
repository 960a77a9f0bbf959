package secrets

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
	"github.com/shipit-k8s/shipit/internal/cluster/release"
	"github.com/shipit-k8s/shipit/internal/secrets/sops"
)

// source is an encrypted file that a Secret's values come from. Its sum is of the ciphertext, not of any value.
type source struct{ path, sum string }

// sourceOf identifies a version of a file. use says which part of it goes into which key, where that is known.
func sourceOf(f *sops.File, use ...string) source {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %q", f.Sum(), use))
	return source{f.Path, fmt.Sprintf("%x", sum[:12])}
}

func sumsOf(sources []source) (sums []string) {
	for _, s := range sources {
		sums = append(sums, s.sum)
	}
	slices.Sort(sums)
	return slices.Compact(sums)
}

// Release is the objects of one release.
type Release struct {
	Deployed
	// Secrets are those of `secrets:`, and Manifests are all other objects.
	Manifests, Secrets []*manifest.Object
}

// Record returns what a deploy must record for machines that have no key. It goes by the files as the App last read them.
func (a App) Record(r Release) release.Encrypted {
	sums, before, own := map[string][]string{}, deployedSums(r.History), a.sources.all()
	for _, object := range slices.Concat(r.Manifests, r.Secrets) {
		switch key := manifest.KeyOf(object); {
		case !key.Is(manifest.Secret):
		case r.stays(key):
			sums[key.ID()] = before[key.ID()]
		case slices.Contains(r.Secrets, object):
			sums[key.ID()] = sumsOf(own[key.Name])
		default:
			sums[key.ID()] = sumsOf(a.overlaySources(object, before[key.ID()]))
		}
	}
	return a.encrypted(sums, r)
}

// overlaySources pairs each key of a Secret with the encrypted files that it may come from. Kustomize does not
// say which, so a file is ruled out only if the value is exactly another file's and has nothing of this one.
// A file that this machine cannot decrypt keeps its deployed sums.
func (a App) overlaySources(secret *manifest.Object, deployed []string) (sources []source) {
	files, plain := a.overlayFiles.all(), map[string][]string{}
	for path, f := range files {
		if result, known := a.alreadyDecrypted(f); known {
			plain[path] = append(slices.Clip(result.Values), string(result.Content))
		}
	}
	all := slices.Concat(slices.Collect(maps.Values(plain))...)
	for key, value := range manifest.Data(secret) {
		encoded := base64.StdEncoding.EncodeToString([]byte(value)) // as a manifest's `data` has it
		explained := value != "" && (slices.Contains(all, value) || slices.Contains(all, encoded))
		inValue := func(text string) bool { return text != "" && strings.Contains(value, text) || text == encoded }
		for path, f := range files {
			s := sourceOf(f, key)
			texts, decrypted := plain[path]
			if decrypted && (!explained || slices.ContainsFunc(texts, inValue)) || !decrypted && slices.Contains(deployed, s.sum) {
				sources = append(sources, s)
			}
		}
	}
	return sources
}

// RecordRollback is Record for a rollback, in which the Secrets of `secrets:` keep their present values.
func (a App) RecordRollback(r Release, restored *release.Record) release.Encrypted {
	sums, before := map[string][]string{}, deployedSums(r.History)
	for _, object := range r.Manifests {
		id := manifest.KeyOf(object).ID()
		sums[id] = restored.Encrypted.Sums[id]
	}
	for _, secret := range r.Secrets {
		id := manifest.KeyOf(secret).ID()
		sums[id] = before[id]
	}
	return a.encrypted(sums, r)
}

func (a App) encrypted(sums map[string][]string, r Release) release.Encrypted {
	maps.DeleteFunc(sums, func(_ string, list []string) bool { return len(list) == 0 })
	if len(sums) == 0 {
		sums = nil // as it is read back, so that an unchanged record is not written again
	}
	a.rememberReleases(r.History)
	return release.Encrypted{Sums: sums, Values: embedded(a.shared.plain.keys(), r.Manifests)}
}

// embedded picks the values that the manifests hold other than as a whole value of a Secret, as in a pod's env.
// The release stores its manifests, so recording these values reveals nothing more.
func embedded(values []string, objects []*manifest.Object) (found []string) {
	if len(values) == 0 {
		return nil
	}
	var inSecrets, elsewhere strings.Builder
	whole := map[string]bool{}
	for _, object := range objects {
		texts := &elsewhere
		if manifest.MayBeSecret(object) {
			texts = &inSecrets
		}
		texts.WriteString(strings.Join(textsOf(object), "\n") + "\n")
		for _, value := range manifest.SecretValues(object) {
			whole[value] = true
		}
	}
	for _, value := range values {
		trimmed, encoded := strings.TrimSpace(value), base64.StdEncoding.EncodeToString([]byte(value))
		isIn := func(all string) bool { return strings.Contains(all, trimmed) || strings.Contains(all, encoded) }
		present := isIn(elsewhere.String()) || isIn(inSecrets.String()) && !whole[value]
		if present && len(trimmed) >= shortestSecret {
			found = append(found, strings.ToValidUTF8(value, "\uFFFD")) // as JSON stores it
		}
	}
	return found
}

// deployedSums returns, by Secret, the sums of the ciphertext that its live values are known to come from.
// A release that did not succeed may have stopped before it wrote a Secret, so only the sums count that it
// shares with the releases before it, back to the last healthy one.
func deployedSums(history release.History) map[string][]string {
	var sums map[string][]string
	for _, record := range slices.Backward(history) {
		if !record.Applied {
			continue
		}
		if sums == nil {
			sums = map[string][]string{}
			maps.Copy(sums, record.Encrypted.Sums)
		}
		for id, list := range sums {
			sums[id] = slices.DeleteFunc(slices.Clone(list), func(sum string) bool {
				return !slices.Contains(record.Encrypted.Sums[id], sum)
			})
		}
		if record.Status == release.Healthy {
			break
		}
	}
	return sums
}

// NotDeployedError means that this machine has no key for a file, and that the live values cannot stand in for
// it, because they are not known to come from this version of the file.
type NotDeployedError struct {
	// Changed are the Secrets that the current release made from other ciphertext.
	Changed []manifest.Key
	// Unknown says that for some other Secret the records do not tell.
	Unknown bool

	lines []string
}

func (e *NotDeployedError) Error() string {
	advice := "deploy once from a machine that has the key, or give sops the key here, as with SOPS_AGE_KEY_FILE"
	if len(e.Changed) > 0 {
		advice = "if this checkout is behind, update it; otherwise " + advice
	}
	return strings.Join(append(slices.Clip(e.lines), advice), "\n  ")
}

// ciphertextCheck collects the Secrets whose live values cannot stand in for an encrypted file.
type ciphertextCheck struct {
	current  *release.Record
	deployed map[string][]string
	err      NotDeployedError
}

func newCiphertextCheck(history release.History) *ciphertextCheck {
	return &ciphertextCheck{current: history.Current(), deployed: deployedSums(history)}
}

// require checks that a Secret's live values come from each of the sources.
func (c *ciphertextCheck) require(secret manifest.Key, sources []source) {
	i := slices.IndexFunc(sources, func(s source) bool { return !slices.Contains(c.deployed[secret.ID()], s.sum) })
	if i < 0 {
		return
	}
	var recorded []string
	if c.current != nil {
		recorded = c.current.Encrypted.Sums[secret.ID()]
	}
	why := "no release records which version of that file is deployed"
	switch {
	case len(recorded) == 0:
		c.err.Unknown = true
	case slices.Contains(recorded, sources[i].sum):
		c.err.Unknown = true
		why = fmt.Sprintf("release %d, which was to deploy this version of that file, did not succeed", c.current.Number)
	default:
		c.err.Changed = append(c.err.Changed, secret)
		why = fmt.Sprintf("that file, or the keys taken from it, differs from release %d", c.current.Number)
	}
	noKey := &sops.NoKeyError{Path: sources[i].path}
	c.err.lines = append(c.err.lines, fmt.Sprintf("secret %s: %s, and %s", secret.Name, noKey.Cause(), why))
}

func (c *ciphertextCheck) result() error {
	if len(c.err.lines) == 0 {
		return nil
	}
	return &c.err
}
