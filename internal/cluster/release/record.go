// Package release keeps one record in the cluster for each deploy. docs/formats.md describes the format.
package release

import (
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/shipit-k8s/shipit/internal/cluster/manifest"
)

// Status is how a release ended.
type Status string

// The outcomes of a release.
const (
	Deploying   Status = "deploying"
	Healthy     Status = "healthy"
	Failed      Status = "failed"
	Interrupted Status = "interrupted"
)

// Record is what one deploy consisted of.
type Record struct {
	Number   int       `json:"number"`
	Holder   string    `json:"holder"` // the lock's holder when the record was written
	Started  time.Time `json:"started"`
	Finished time.Time `json:"finished,omitzero"`
	Status   Status    `json:"status"`
	Error    string    `json:"error,omitempty"`
	// Events and Log are those of the pod or hook that failed the release.
	Events []string `json:"events,omitempty"`
	Log    *Log     `json:"log,omitempty"`
	// Resolves is a release that failed, after which a deploy found this one as wanted.
	Resolves int `json:"resolves,omitempty"`
	// Applied is set before the first write to anything that was running.
	Applied bool `json:"applied"`

	Origin
	Cause      string `json:"cause"`
	RollbackOf int    `json:"rollbackOf,omitempty"`
	// CIRun is the address of the CI run that made the release.
	CIRun string `json:"ciRun,omitempty"`

	Images  []Image  `json:"images"`
	Changes []Change `json:"changes"`
	// Containers and HooksRun are nil only in a record by an earlier shipit.
	Containers []Container `json:"containers,omitzero"`
	HooksRun   []HookRun   `json:"hooksRun,omitzero"`
	// SecretKeys are the keys of `secrets:` that the release changed, added or removed.
	SecretKeys []SecretKey `json:"secretKeys,omitempty"`
	// Nodes are the nodes that were given the images.
	Nodes []string `json:"nodes,omitempty"`
	// Keep is deploy.yaml's `keep`, for a rollback that runs with no deploy.yaml.
	Keep int `json:"keep"`
	// Protected is deploy.yaml's `protect`, so that it also holds for a checkout from before the key was set.
	Protected bool `json:"protected,omitempty"`

	Objects []Entry `json:"objects"`
	// Hooks are the Helm hooks. Their objects exist only after they have run, and a delete policy may remove them
	// again.
	Hooks []Hook `json:"hooks,omitempty"`
	// HookSums is keyed by a hash of each hook of deploy.yaml. The value is a hash of the hook's `when` inputs at its
	// last success, or a mark that the hook is still due.
	HookSums map[string]string `json:"hookSums,omitempty"`
	// HooksSkipped says that a hook was due and did not run.
	HooksSkipped bool `json:"hooksSkipped,omitempty"`
	// Sum is a hash of the manifests.
	Sum digest.Digest `json:"sum,omitempty"`
	// Leftovers are objects of earlier releases that may still exist.
	Leftovers []manifest.Ref `json:"leftovers,omitempty"`
	// Needs are the objects that the workloads' pods cannot start without.
	Needs []manifest.Key `json:"needs,omitempty"`
	// Secrets are the names under `secrets:`. No record holds their values.
	Secrets []string `json:"secrets,omitempty"`
	// Configs has the configuration that each workload was given, by the ID of the workload's key.
	Configs map[string]Config `json:"configs,omitempty"`
	// Encrypted lets a machine without the key keep the live values, and mask them.
	Encrypted Encrypted `json:"encrypted,omitzero"`

	Data

	// Parts counts the Secrets that hold the manifests: none once the release is no longer kept.
	Parts int `json:"parts"`
}

// Encrypted is what a release took from SOPS files.
type Encrypted struct {
	// Sums has, by the ID of each Secret's key, hashes of the ciphertext that the Secret was made from.
	Sums map[string][]string `json:"sums,omitempty"`
	// Values are the decrypted values that the manifests hold outside Secrets, or inside a longer value.
	Values []string `json:"values,omitempty"`
}

// Origin is the source that a release was made from, and who made it.
type Origin struct {
	Author   string `json:"author"`
	Host     string `json:"host"` // the machine that has the snapshot
	Commit   string `json:"commit"`
	Branch   string `json:"branch,omitempty"`
	Dirty    bool   `json:"dirty"`
	Message  string `json:"message"`
	Snapshot string `json:"snapshot,omitempty"`
	// Promoted is set when the images were taken from another environment.
	Promoted *Promotion `json:"promoted,omitempty"`
	// Only is the argument of --only. The other objects and images come from release Base.
	Only []string `json:"only,omitempty"`
	Base int      `json:"base,omitempty"`
	// Matches is a clean commit whose deploy later found nothing to change in this release.
	Matches string `json:"matches,omitempty"`
}

// Effective is the origin by which a release is compared with a checkout: the commit that matches it, if there is one.
func (o Origin) Effective() Origin {
	if o.Matches != "" {
		o.Commit, o.Dirty, o.Only, o.Base, o.Promoted = o.Matches, false, nil, 0, nil
	}
	return o
}

// Promotion is the release of another environment that a release took its images from.
type Promotion struct {
	Environment string `json:"environment"`
	Release     int    `json:"release"`
	Commit      string `json:"commit"`
	Dirty       bool   `json:"dirty,omitempty"`
	// Partial says that it was made with --only, so some of its images are from earlier commits.
	Partial bool   `json:"partial,omitempty"`
	Context string `json:"context,omitempty"` // only for another cluster
}

// Short abbreviates the promoted commit as tags and causes do.
func (p Promotion) Short() string { return Origin{Commit: p.Commit}.Short() }

// Short abbreviates the commit as tags and causes do.
func (o Origin) Short() string {
	if len(o.Commit) < 7 {
		return "nogit"
	}
	return o.Commit[:7]
}

// Image is one built or pulled image.
type Image struct {
	Name      string             `json:"name"`
	Tag       string             `json:"tag"`
	Ref       string             `json:"ref"` // the reference in the manifests
	Dirty     bool               `json:"dirty,omitempty"`
	Pushed    bool               `json:"pushed,omitempty"`
	PlainHTTP bool               `json:"plainHTTP,omitempty"` // the registry has no TLS
	Inputs    digest.Digest      `json:"inputs,omitempty"`    // empty if the inputs are not known
	Target    ocispec.Descriptor `json:"target"`
	// Ports are the TCP ports that it exposes.
	Ports []int `json:"ports,omitempty"`
	// Variants has an entry for each platform, by its name.
	Variants map[string]Variant `json:"variants"`
	// Pulled is set for an image that was fetched from a registry, and not built.
	Pulled *Upstream `json:"pulled,omitempty"`
	// Bases has the digest that the tag of each base image named during the build.
	Bases map[string]digest.Digest `json:"bases,omitempty"`
	// DevCaches says that `dev` built it with caches in its final stages, so that `up` may build other files.
	DevCaches bool `json:"devCaches,omitempty"`
	// Supervised says that `dev` has added a layer with the supervisor of `sync: restart`.
	Supervised bool `json:"supervised,omitempty"`
}

// Upstream is where a pulled image came from.
type Upstream struct {
	Ref       string        `json:"ref"`    // as the manifests have it, such as postgres:15
	Digest    digest.Digest `json:"digest"` // what Ref named in the registry
	PlainHTTP bool          `json:"plainHTTP,omitempty"`
}

// Variant is an image for one platform.
type Variant struct {
	Manifest ocispec.Descriptor `json:"manifest"`
	ID       digest.Digest      `json:"id"` // the config's digest, which is what a node knows it by
}

// Digests are all the digests by which a pod's status may name the image.
func (i Image) Digests() []digest.Digest {
	digests := []digest.Digest{i.Target.Digest}
	for _, variant := range i.Variants {
		digests = append(digests, variant.ID, variant.Manifest.Digest)
	}
	return digests
}

// Entry is one object of a release.
type Entry struct {
	manifest.Ref
	// Sum is a hash of a Job that deletes itself, by which a later deploy knows that the same Job has already run.
	Sum string `json:"sum,omitempty"`
}

// Hook is one Helm hook of a release.
type Hook struct {
	manifest.Ref
	Sum string `json:"sum"`
	// Release is the name of the chart's release, if that is known. Upgrade says that it was installed already.
	Release string `json:"release,omitempty"`
	Upgrade bool   `json:"upgrade,omitempty"`
	// Skipped says that the hook did not run, and is still due.
	Skipped bool `json:"skipped,omitempty"`
}

// Config is the configuration that a workload's pods were started with.
type Config struct {
	Stamp string            `json:"stamp,omitempty"` // the template's annotation
	Sums  map[string]string `json:"sums,omitempty"`  // a hash of the data that the workload reads, for each object
}

// Change is what a release did to one object.
type Change struct {
	manifest.Key
	Action string   `json:"action"`
	Rolls  []string `json:"rolls,omitempty"`
}

// Image finds an image by its name in deploy.yaml.
func (r *Record) Image(name string) (Image, bool) {
	i := slices.IndexFunc(r.Images, func(image Image) bool { return image.Name == name })
	if i < 0 {
		return Image{}, false
	}
	return r.Images[i], true
}

// Inventory is every object that may exist because of this release or an earlier one.
func (r *Record) Inventory() []manifest.Ref {
	refs := slices.Clone(r.Leftovers)
	for _, entry := range r.Objects {
		refs = append(refs, entry.Ref)
	}
	for _, hook := range r.Hooks {
		if !slices.Contains(refs, hook.Ref) {
			refs = append(refs, hook.Ref)
		}
	}
	return refs
}

// History is an app's records, oldest first.
type History []*Record

// Clone returns records whose fields can be set without changing these.
func (h History) Clone() History {
	clone := make(History, len(h))
	for i, record := range h {
		clone[i] = new(*record)
	}
	return clone
}

// Newest is the newest record that matches, or nil.
func (h History) Newest(match func(*Record) bool) *Record {
	for _, record := range slices.Backward(h) {
		if match(record) {
			return record
		}
	}
	return nil
}

// Last is the newest record, or nil.
func (h History) Last() *Record { return h.Newest(func(*Record) bool { return true }) }

// Current is the release that was applied last, healthy or not, or nil.
func (h History) Current() *Record { return h.Newest(func(r *Record) bool { return r.Applied }) }

// Recent is the current release, and a later one that got no further than its hooks but may have started a database.
func (h History) Recent() History {
	return slices.DeleteFunc(slices.Compact(History{h.Current(), h.Last()}), func(r *Record) bool { return r == nil })
}

// Deployed has the objects of the current release, and of a later one that may have started a database for its hooks.
func (h History) Deployed() (refs []manifest.Ref) {
	for _, record := range h.Recent() {
		for _, entry := range record.Objects {
			if !slices.Contains(refs, entry.Ref) {
				refs = append(refs, entry.Ref)
			}
		}
	}
	return refs
}

// Find is the record with a number, or nil.
func (h History) Find(number int) *Record {
	return h.Newest(func(r *Record) bool { return r.Number == number })
}

// Has reports whether the history has that release. The number is not enough, since numbers start again after `down`.
func (h History) Has(record *Record) bool {
	found := h.Find(record.Number)
	return found != nil && found.Started.Equal(record.Started)
}

// Kept are the releases that still have their manifests and images.
func (h History) Kept() History {
	return slices.DeleteFunc(slices.Clone(h), func(r *Record) bool { return r.Parts == 0 })
}

// Images are those of all the records, with repeats.
func (h History) Images() (images []Image) {
	for _, record := range h {
		images = append(images, record.Images...)
	}
	return images
}

// HasNode reports whether a node was given the images of any of the releases.
func (h History) HasNode(name string) bool {
	return slices.ContainsFunc(h, func(r *Record) bool { return slices.Contains(r.Nodes, name) })
}

// HealthyBefore is the last healthy release before a number, or nil.
func (h History) HealthyBefore(number int) *Record {
	return h.Newest(func(r *Record) bool { return r.Number < number && r.Status == Healthy })
}

// Next is the number of the next release.
func (h History) Next() int {
	if last := h.Last(); last != nil {
		return last.Number + 1
	}
	return 1
}
