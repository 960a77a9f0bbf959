package transport

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// SSH is a node reached with the user's own ssh program, so that their configuration, agent, jump
// hosts and known host keys apply.
type SSH struct {
	Host string
	User string // "" leaves it to ssh
	Port int    // 0 leaves it to ssh
	// Jump, if set, is the host from which this one is reached.
	Jump *SSH `json:",omitempty"`
	// MachineID, if set, is what the host's /etc/machine-id must hold, if it has one.
	MachineID string `json:"-"`
	// BootID is the same for the boot ID, which tells apart machines that were cloned from one disk.
	BootID string `json:"-"`
	// Unlisted says that the node does not list this host as its own, so that it must show both IDs.
	Unlisted bool `json:"-"`
	// Share, if set, keeps the connection open for a minute for all who give the same value.
	Share string `json:"-"`
	// Config replaces ~/.ssh/config.
	Config string `json:"-"`
	// Interactive lets ssh ask on the terminal about a new host key, or for a passphrase.
	Interactive bool `json:"-"`
	// Attended says that somebody is there to approve the login, and to run ssh again with Interactive.
	Attended bool `json:"-"`
	// Detached keeps the terminal's signals from ssh, unless it is Interactive.
	Detached bool `json:"-"`
	// Note, if set, is given what ssh prints while a login takes long.
	Note func(string) `json:"-"`
}

// ssh puts host and user into the shell commands of ProxyCommand and Match exec, unquoted.
var (
	hostPattern = regexp.MustCompile(`^[\pL\pN_:][\pL\pN_.:%+-]*$`)
	userPattern = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.@+-]*$`)
)

// ParseSSH reads [ssh://][user@]host[:port].
func ParseSSH(target string) (SSH, error) {
	s := SSH{Host: strings.TrimPrefix(target, "ssh://")}
	if at := strings.LastIndex(s.Host, "@"); at >= 0 {
		s.User, s.Host = s.Host[:at], s.Host[at+1:]
	}
	if host, port, err := net.SplitHostPort(s.Host); err == nil {
		n, err := strconv.ParseUint(port, 10, 16)
		if err != nil || n == 0 {
			return SSH{}, fmt.Errorf("%q is not a port", port)
		}
		s.Host, s.Port = host, int(n)
	} else if strings.HasPrefix(s.Host, "[") && strings.HasSuffix(s.Host, "]") {
		s.Host = s.Host[1 : len(s.Host)-1]
	}
	return s, s.check()
}

func (s SSH) check() error {
	if !hostPattern.MatchString(s.Host) {
		return fmt.Errorf("%q is not a host name or address", s.Host)
	}
	if s.User != "" && !userPattern.MatchString(s.User) {
		return fmt.Errorf("%q is not a user name", s.User)
	}
	return nil
}

// Destination is what ParseSSH reads.
func (s SSH) Destination() string {
	text := s.Host
	if s.Port != 0 {
		text = net.JoinHostPort(s.Host, strconv.Itoa(s.Port))
	} else if strings.Contains(s.Host, ":") {
		text = "[" + s.Host + "]"
	}
	if s.User != "" {
		text = s.User + "@" + text
	}
	return text
}

// String is a command that people paste into a shell, so it leaves out names that are not safe there.
func (s SSH) String() string {
	if s.check() != nil {
		return "ssh"
	}
	text := "ssh "
	if s.Jump != nil {
		text += "-J " + s.Jump.Destination() + " "
	}
	if s.Port != 0 {
		text += fmt.Sprintf("-p %d ", s.Port)
	}
	if s.User != "" {
		text += s.User + "@"
	}
	return text + s.Host
}

// args are ssh's arguments up to the host.
func (s SSH) args(extra ...string) []string {
	// The keep-alive settings also bound the wait for a server that holds a login until it is approved.
	missed := 2
	if s.Interactive {
		missed = int(approvalTimeout / (6 * time.Second))
	}
	args := []string{"-T", "-x", "-o", "ConnectTimeout=6", "-o", "ServerAliveInterval=6", "-o", "ServerAliveCountMax=" + strconv.Itoa(missed),
		"-o", "ClearAllForwardings=yes", "-o", "RemoteCommand=none", "-o", "PermitLocalCommand=no"}
	if s.Attended || s.Interactive {
		args = append(args, "-o", "LogLevel=INFO") // a lower level hides the server's request for approval
	}
	if s.Config != "" {
		args = append(args, "-F", s.Config)
	}
	if !s.Interactive {
		args = append(args, "-o", "BatchMode=yes")
	}
	if path := s.controlPath(); path != "" {
		args = append(args, "-o", "ControlMaster=auto", "-o", "ControlPersist=60", "-o", "ControlPath="+path)
	}
	if s.Jump != nil {
		args = append(args, "-o", "ProxyCommand="+s.Jump.proxyCommand())
	}
	if s.User != "" {
		args = append(args, "-l", s.User)
	}
	if s.Port != 0 {
		args = append(args, "-p", strconv.Itoa(s.Port))
	}
	return slices.Concat(args, extra, []string{"--", s.Host})
}

// controlPath is under /tmp because a socket's path holds about 100 bytes, of which ssh needs 57.
// It is empty unless the folder is this user's alone.
func (s SSH) controlPath() string {
	if s.Share == "" {
		return ""
	}
	dir := fmt.Sprintf("/tmp/shipit-ssh-%d", os.Geteuid())
	_ = os.Mkdir(dir, 0o700)
	info, err := os.Lstat(dir)
	if err != nil || !info.IsDir() || info.Mode().Perm() != 0o700 {
		return ""
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); !ok || int(stat.Uid) != os.Geteuid() {
		return ""
	}
	sum := sha256.Sum256([]byte(s.Share + " " + s.String()))
	return filepath.Join(dir, fmt.Sprintf("%x-%%C", sum[:5]))
}

// hasShared reports whether a shared connection is open for this user, host and port.
func (s SSH) hasShared() bool {
	sockets, _ := filepath.Glob(strings.Replace(s.controlPath(), "%C", "*", 1))
	return len(sockets) > 0
}

// Disconnect stops the shared connection, which ends with its last session, and reports whether
// there was one.
func (s SSH) Disconnect(ctx context.Context) bool {
	if s.controlPath() == "" || s.check() != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	return exec.CommandContext(ctx, "ssh", s.args("-O", "stop")...).Run() == nil
}

// Configured reports whether the user's ssh configuration has anything to say about this host in
// particular.
func (s SSH) Configured(ctx context.Context) bool {
	settings := func(host string) string {
		other := SSH{Host: host, Config: s.Config}
		out, _ := exec.CommandContext(ctx, "ssh", other.args("-G")...).Output()
		lines := strings.Split(string(out), "\n")
		return strings.Join(slices.DeleteFunc(lines, func(line string) bool {
			return strings.HasPrefix(line, "host ") || strings.HasPrefix(line, "controlpath ") || strings.EqualFold(line, "hostname "+host)
		}), "\n")
	}
	return s.check() == nil && settings(s.Host) != settings("unconfigured.invalid")
}

// DirectHost is the host that ssh would connect to, by the user's configuration. It is "" if the login goes through a
// proxy or to another port than 22, which may lead to any machine.
func (s SSH) DirectHost(ctx context.Context) string {
	out, _ := exec.CommandContext(ctx, "ssh", s.args("-G")...).Output()
	settings := map[string]string{}
	for line := range strings.Lines(string(out)) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		settings[key] = value
	}
	if settings["port"] != "22" || settings["proxyjump"] != "" || settings["proxycommand"] != "" {
		return ""
	}
	return settings["hostname"]
}

// quote joins words for the login shell, in the one way that sh, csh and fish all read alike. The
// first word is left bare.
func quote(argv []string) string {
	escape := strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`, `!`, `'\!'`)
	command := argv[0]
	for _, word := range argv[1:] {
		command += " '" + escape.Replace(word) + "'"
	}
	return command
}
