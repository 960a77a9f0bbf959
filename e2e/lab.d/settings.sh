# Where the lab keeps things, and the helpers that every part uses.

# HOST is the lab host that this process is on, or empty. Each host has this file, so that the
# script finds its own lab even when called with an emptied environment.
HOST=
# shellcheck source=/dev/null
[[ ! -f /run/shipit-lab.env ]] || source /run/shipit-lab.env

ROOT=$(readlink -f "${BASH_SOURCE[0]%/*}/../..")
export LAB_TOOLS=${LAB_TOOLS:-/opt/shipit-lab}
export LAB_STATE=${LAB_STATE:-/var/tmp/shipit-lab${LAB_NAME:+-$LAB_NAME}}
NET=10.250.0
SERVICES=10.251.0.0/20
API_SERVICE=10.251.0.1
PAUSE=lab.local/pause:1
BUSYBOX=$LAB_TOOLS/debian/usr/bin/busybox

# sudo's PATH lacks Go's usual place.
[[ :$PATH: == *:$LAB_TOOLS/gobin:* ]] ||
  export PATH=$LAB_TOOLS/k8s/bin:$LAB_TOOLS/proxy/bin:$LAB_TOOLS/gobin:$LAB_TOOLS/helm/bin:$LAB_TOOLS/sops/bin:$LAB_TOOLS/ko/bin:$LAB_TOOLS/tilt/bin:$LAB_TOOLS/qemu/usr/bin:$PATH:/usr/sbin:/sbin:/usr/local/go/bin

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# await SECONDS WHAT COMMAND...
await() {
  local limit=$((SECONDS + $1)) what=$2
  shift 2
  until ("$@") >/dev/null 2>&1; do
    ((SECONDS < limit)) || die "timed out waiting for $what; logs are in $LAB_STATE/log"
    sleep 0.2
  done
}

# ended PID: a process that is gone, or only waits to be reaped.
ended() { [[ ! -d /proc/$1 || $(ps -L -o stat= -p "$1") =~ ^Z[^[:space:]]*$ ]]; }
