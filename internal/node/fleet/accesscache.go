package fleet

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

const accessCacheVersion = 1

// accessCache is the access method that worked for a node last time. It saves a login and some
// probing. If it is wrong, the method is discovered again and the file replaced.
type accessCache struct {
	Version int `json:"version"`
	// Key is a hash of all that the method was derived from.
	Key    string       `json:"key"`
	Found  time.Time    `json:"found"`
	Access accessMethod `json:"way"`
}

func hash(parts ...any) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%#v", parts)))[:32]
}

// cacheFile depends on the login settings too, so that apps with different ones do not overwrite each other's.
func (r *connector) cacheFile(via string) string {
	opts := r.fleet.opts
	name := hash(r.node.UID, r.node.Name, via, r.override.SSH, r.override.Socket, opts.SSHUser, opts.SSHPort, opts.SSHConfig, os.Geteuid())
	if opts.Server != nil {
		name = hash(name, opts.Server.Destination())
	}
	return filepath.Join(opts.CacheDir, "nodes", name+".json")
}

func (r *connector) cacheKey() string {
	info := r.node.Status.NodeInfo
	return hash(info.BootID, info.MachineID, info.ContainerRuntimeVersion, r.node.Status.Addresses)
}

func (r *connector) cachedAccess(via string) (accessMethod, bool) {
	if r.fleet.opts.CacheDir == "" {
		return accessMethod{}, false
	}
	var m accessCache
	data, err := os.ReadFile(r.cacheFile(via))
	if err != nil || json.Unmarshal(data, &m) != nil || m.Version != accessCacheVersion || m.Key != r.cacheKey() {
		return accessMethod{}, false
	}
	// A slow method expires sooner, in case a better one has become possible.
	life := 24 * time.Hour
	if m.Access.Ctr != nil || m.Access.Password {
		life = 10 * time.Minute
	}
	direct := m.Access.Relay == "" && m.Access.Ctr == nil
	valid := (m.Access.SSH != nil) == (via == "ssh") && (!direct || via == "local")
	return m.Access, valid && time.Since(m.Found).Abs() < life
}

func (r *connector) cacheAccess(via string, w accessMethod) {
	if r.fleet.opts.CacheDir == "" {
		return
	}
	file := r.cacheFile(via)
	data, err := json.Marshal(accessCache{Version: accessCacheVersion, Key: r.cacheKey(), Found: time.Now(), Access: w})
	if err == nil && os.MkdirAll(filepath.Dir(file), 0o700) == nil {
		_ = os.WriteFile(file, data, 0o600) // a torn file does not parse
	}
}
