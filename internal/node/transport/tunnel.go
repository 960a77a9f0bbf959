package transport

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"sync/atomic"
)

// These relays join a TCP connection to standard input and output, which works where sshd forbids forwarding. Each
// direction has a process of its own, so that a full buffer in one cannot stall the other. Perl's comes first since
// only it can turn off Nagle's algorithm, which delays small requests.
const (
	perlTCPRelay = `use Socket qw(:DEFAULT getaddrinfo IPPROTO_TCP TCP_NODELAY);` +
		`($e,@a)=getaddrinfo($ARGV[0],$ARGV[1],{socktype=>SOCK_STREAM});` +
		`for(@a){last if $ok=socket(S,$_->{family},SOCK_STREAM,0)&&connect(S,$_->{addr});$e=$!}` +
		`$ok or die $e.chr 10;setsockopt(S,IPPROTO_TCP,TCP_NODELAY,1);` +
		`sub pass{while(sysread($_[0],$b,262144)){while(length$b){$n=syswrite($_[1],$b)or return;substr($b,0,$n)=""}}}` +
		`if($p=fork){pass(*S,*STDOUT);kill 15,$p}else{pass(*STDIN,*S);shutdown(S,2)}`
	bashTCPRelay = `exec 3<>"/dev/tcp/$1/$2" || exit; { cat >&3; kill $$; } <&0 >/dev/null 2>&1 & exec cat <&3`

	chooseTCPRelay = `export LC_ALL=C; ` +
		`command -v perl >/dev/null && exec perl -e "$1" -- "$3" "$4"; ` +
		`command -v bash >/dev/null && exec bash --norc -c "$2" bash "$3" "$4"; ` +
		`command -v nc >/dev/null && exec nc "$3" "$4"; ` +
		`echo "none of perl, bash and nc is installed there to relay the connection" >&2; exit 1`
)

// DialTCP connects to an address as the host sees it. If nothing listens there, the first read says so.
func DialTCP(ctx context.Context, host Host, address string) (net.Conn, error) {
	name, port, err := net.SplitHostPort(address)
	if err == nil {
		err = SSH{Host: name}.check()
	}
	if err != nil {
		return nil, err
	}
	p, err := host.Start(ctx, []string{"sh", "-c", chooseTCPRelay, "sh", perlTCPRelay, bashTCPRelay, name, port})
	if err != nil {
		return nil, err
	}
	return &tunnel{Process: p}, nil
}

// tunnel fails as a TCP connection does, so that its users retry as they would with one.
type tunnel struct {
	*Process
	established atomic.Bool
}

func (t *tunnel) Read(b []byte) (int, error) {
	n, err := t.Process.Read(b)
	if n > 0 {
		t.established.Store(true)
	}
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return n, err
	case t.established.Load():
		return n, io.ErrUnexpectedEOF
	}
	return n, &net.OpError{Op: "tunnel", Err: err}
}

func (t *tunnel) Write(b []byte) (int, error) {
	n, err := t.Process.Write(b)
	if err != nil {
		return n, &net.OpError{Op: "tunnel", Err: err}
	}
	return n, nil
}

// proxyCommand makes this host the jump host of another login. Unlike ProxyJump, it uses the shared connection. The
// echo ends a line that a login script may have begun: ssh skips only whole lines ahead of the server's greeting.
func (s SSH) proxyCommand() string {
	relay := quote([]string{"exec", "sh", "-c", "echo; " + chooseTCPRelay, "sh", perlTCPRelay, bashTCPRelay})
	command := quote(append(append([]string{"ssh"}, s.args()...), relay))
	return strings.ReplaceAll(command, "%", "%%") + " '%h' %p"
}
