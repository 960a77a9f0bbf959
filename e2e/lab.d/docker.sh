# Docker Engine, on the workstation or on a node.

# docker debian|classic|containerd|off [NODE]: Debian's engine, a current one with either image store, or none.
cmd_docker() {
  [[ -z ${2:-} ]] || enter "$2" "$SELF" _docker_on_node "$1"
  local dockerd=("$LAB_TOOLS/moby/dockerd")
  case ${1:-} in
    off) dockerd=() ;;
    debian) dockerd=(env PATH=/usr/sbin:/usr/bin dockerd) ;;
    classic) dockerd+=(--feature containerd-snapshotter=false) ;;
    containerd) dockerd+=(--feature containerd-snapshotter=true) ;;
    *) usage ;;
  esac
  stop_docker
  [[ $1 != off ]] || return 0
  command -v "${dockerd[0]}" >/dev/null || die "Docker is not compiled; run e2e/lab install docker outside the lab"
  daemon dockerd "${dockerd[@]}" --data-root "/var/lib/docker-$1" --bridge none --iptables=false --ip-forward=false \
    --userland-proxy=false --insecure-registry workstation:5000
  await 90 Docker curl -fsS --max-time 5 --unix-socket /run/docker.sock http://localhost/_ping
}

# As on a real node, it shares the kubelet's containerd, and the ordinary account is in its group.
cmd__docker_on_node() {
  groupadd --force docker
  usermod --append --groups docker deploy
  cmd_docker "$1"
}

stop_docker() {
  local pid
  [[ -f /run/dockerd.pid ]] || return 0
  pid=$(</run/dockerd.pid)
  kill "$pid" 2>/dev/null || true
  await 60 "Docker to stop" ended "$pid"
  rm /run/dockerd.pid
}
