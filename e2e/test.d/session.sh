# What every command that uses the lab begins and ends with: a scratch folder, the binary, and the lab
# left as it was found.

# shellcheck source=/dev/null
source "${BASH_SOURCE[0]%/*}/../lab.d/settings.sh"
# shellcheck source=/dev/null
source "$ROOT/e2e/test.d/steps.sh"

((EUID == 0)) || die "needs root, for the test cluster"
[[ -z $HOST ]] || die "run this outside the lab"
command -v go >/dev/null || die "needs Go: https://go.dev/doc/install"
cd "$ROOT" || exit
export CGO_ENABLED=0
WORK=$(mktemp -d /var/tmp/shipit-work.XXXXXX)
chmod 755 "$WORK" # some tests run shipit as another user
LAB_IS_OURS=

end_session() {
  stop_steps
  [[ -z $LAB_IS_OURS ]] || "$ROOT/e2e/lab" down
  rm -rf "$WORK"
}
trap end_session EXIT

# A lab that is up already is used, and left up.
lab_up() {
  e2e/lab run test -f "$LAB_STATE/ready" 2>/dev/null && return
  LAB_IS_OURS=1
  e2e/lab up >/dev/null && return
  tail -n 10 "$LAB_STATE"/log/* >&2 2>/dev/null || true # they are about to be removed
  die "the lab did not start"
}

# build_shipit sets SHIPIT_BIN, unless the caller has.
build_shipit() {
  [[ -z ${SHIPIT_BIN:-} ]] || return 0
  export SHIPIT_BIN=$WORK/shipit
  go build -buildvcs=false -o "$SHIPIT_BIN" ./cmd/shipit
}
