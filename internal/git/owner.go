package git

import (
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
)

// unmappedGroup is for an owner with no account, whose files may well be in root's group.
const unmappedGroup = 65534

// asOwner makes root's git run as the user who owns the repository at root. The programs that the
// repository configures then have that user's rights, and what git writes stays that user's.
func (g git) asOwner(root string) git {
	if os.Geteuid() != 0 {
		return g
	}
	for _, path := range []string{filepath.Join(root, ".git"), root} {
		info, err := os.Stat(path)
		if err != nil {
			continue
		}
		if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Uid != 0 {
			return g.as(stat.Uid, stat.Gid)
		}
	}
	return g
}

func (g git) as(uid, gid uint32) git {
	if gid == 0 {
		gid = unmappedGroup
	}
	g.user = &syscall.Credential{Uid: uid, Gid: gid}
	// Root's environment may hold credentials, and is not this user's to see.
	g.env = []string{"PATH=" + os.Getenv("PATH"), "LC_ALL=C"}
	account, err := user.LookupId(strconv.FormatUint(uint64(uid), 10))
	if err != nil {
		return g
	}
	if primary, err := strconv.ParseUint(account.Gid, 10, 32); err == nil {
		g.user.Gid = uint32(primary)
	}
	groups, _ := account.GroupIds() // the primary group alone will do
	for _, group := range groups {
		if id, err := strconv.ParseUint(group, 10, 32); err == nil {
			g.user.Groups = append(g.user.Groups, uint32(id))
		}
	}
	return g.with("HOME="+account.HomeDir, "USER="+account.Username)
}

// scratchFolder makes a temporary folder that git can write to.
func (g git) scratchFolder() (string, error) {
	if g.user == nil {
		return os.MkdirTemp("", "shipit-index-")
	}
	dir, err := os.MkdirTemp("/tmp", "shipit-index-") // root's TMPDIR may be private
	if err != nil {
		return "", err
	}
	return dir, os.Chown(dir, int(g.user.Uid), int(g.user.Gid))
}

// login names the user when git has no user.name.
func login() string {
	name := os.Getenv("SUDO_USER")
	if name == "" {
		name = strconv.Itoa(os.Getuid())
		if account, err := user.Current(); err == nil {
			name = account.Username
		}
	}
	if host, err := os.Hostname(); err == nil {
		return name + "@" + host
	}
	return name
}
