# A node: containerd at its usual socket, the kubelet and sshd. node2 has Debian's containerd, the others 2.x.

# add NODE [DISK]
cmd_add() {
  [[ ${1:-} =~ ^node[1-9]$ ]] || usage
  ! init_of "$1" >/dev/null || die "$1 is running already"
  local disk=${2:-}
  if is_kubeadm; then disk=${disk:-$KUBEADM_DISK}; fi
  if [[ -n $disk ]]; then
    mkdir -p "$LAB_STATE/$1/var/lib"
    mount -t tmpfs -o "size=$disk,mode=755" none "$LAB_STATE/$1/var/lib"
  fi
  plug_in "$1"
  if is_kubeadm; then
    boot_kubeadm_node "$1"
    return
  fi
  boot "$1" ip netns exec "$1" unshare
  await 120 "$1" node_ready "$1"
  enter "$1" "$SELF" _await_services
}

cmd_remove() {
  [[ ${1:-} =~ ^node[2-9]$ ]] || usage
  halt "$1"
  ip route del "10.252.${1#node}.0/24" 2>/dev/null || true
  ip link del "$1" 2>/dev/null || true
  ip netns del "$1" 2>/dev/null || true
  umount "$LAB_STATE/$1/var/lib" 2>/dev/null || true
  rm -rf "${LAB_STATE:?}/$1" "$LAB_STATE/$1.pid"
  kubectl delete node "$1" --ignore-not-found >/dev/null
  kubectl delete pods --all-namespaces --field-selector "spec.nodeName=$1" --force &>/dev/null
}

# Ready, and rid of the taint that a new node has until a controller has seen that.
node_ready() {
  [[ $(kubectl get node "$1" -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}') == True ]]
}

plug_in() {
  local n=${1#node} other
  ip netns add "$1"
  ip link add "$1" type veth peer name eth0 address "02:00:00:00:00:1$n" netns "$1"
  ip link set "$1" master br0 up
  ip -n "$1" addr add "$NET.1$n/24" dev eth0
  ip -n "$1" link set lo up
  ip -n "$1" link set eth0 up
  ip route add "10.252.$n.0/24" via "$NET.1$n"
  for other in {1..9}; do
    ((other == n)) || ip -n "$1" route add "10.252.$other.0/24" via "$NET.1$other"
  done
}

start_node() {
  local n=${HOST#node}
  mount --make-rshared /
  use_node_path
  add_deploy_user
  /usr/sbin/sshd -f /dev/null -h "$LAB_STATE/pki/ssh_host" -o PasswordAuthentication=no -o MaxStartups=200 \
    -o "SetEnv PATH=$PATH" -E "$LAB_STATE/log/$HOST-sshd.log"
  sysctl -qw net.ipv4.ip_forward=1 # of this network namespace
  if is_kubeadm; then
    start_kubeadm_node
    return
  fi
  configure_containerd "$n"
  configure_kubelet
  start_containerd
  await_containerd
  ctr -n k8s.io images import "$LAB_STATE/pause.tar"
  daemon kubelet kubelet --config /etc/kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$NET.1$n"
  start_proxy eth0 "$HOST"
}

use_node_path() { [[ $HOST != node2 ]] || PATH=/usr/bin:$PATH; }
# A privileged pod gets containerd's capabilities, and must not load modules.
start_containerd() { use_node_path && daemon containerd setpriv --bounding-set -sys_module containerd; }
await_containerd() { await 60 containerd ctr version; }

# `deploy` is an ordinary account, as on most real nodes: it reaches containerd only through sudo.
add_deploy_user() {
  sed -i '/^deploy:/d' /etc/{passwd,shadow,group,gshadow}
  useradd --no-log-init --password '*' --create-home --home-dir /run/deploy --shell /bin/bash deploy
  install -D -o deploy -m 600 "$LAB_STATE/ssh/authorized_keys" /run/deploy/.ssh/authorized_keys
  printf 'Defaults secure_path="%s"\ndeploy ALL=(ALL) NOPASSWD: ALL\n' "$PATH" >/etc/sudoers.d/deploy
}

configure_containerd() {
  local registry
  mkdir -p /etc/cni/net.d /etc/containerd
  cat >/etc/cni/net.d/10-lab.conflist <<END
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.252.$1.0/24"}}]}
END
  cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.internal.v1.opt"]
  path = "/var/lib/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$PAUSE"
  restrict_oom_score_adj = true
  disable_hugetlb_controller = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/usr/lib/cni"
  [plugins."io.containerd.grpc.v1.cri".registry]
    config_path = "/etc/containerd/certs.d"
END
  for registry in {workstation,node1}:5000; do
    mkdir -p "/etc/containerd/certs.d/$registry"
    printf 'server = "%s"\n[host."%s"]\n' "http://$registry"{,} >"/etc/containerd/certs.d/$registry/hosts.toml"
  done
}

configure_kubelet() {
  # Only a disk of the node's own has a threshold: the machine's may well be fuller than that.
  local disk=
  [[ $(stat -f -c %T /var/lib) != tmpfs ]] || disk=', nodefs.available: 10%'
  cat >/etc/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
resolvConf: ""
clusterDNS: [$NET.1]
clusterDomain: cluster.local
evictionHard: {memory.available: 100Mi$disk}
imageGCHighThresholdPercent: 100
featureGates: {KubeletInUserNamespace: true}
maxPods: 200
END
}
