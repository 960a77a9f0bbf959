# The lab as kubeadm makes a cluster: node1 is the control plane, other nodes join it, and the workstation is a laptop.

KUBEADM_FILES=$ROOT/e2e/lab.d/kubeadm
# The kubelet's default thresholds are shares of the disk, and the machine's may be fuller than they allow.
KUBEADM_DISK=8G

is_kubeadm() { [[ $LAB_STATE == *kubeadm ]]; }

# boot_kubeadm_node NODE, on the workstation.
boot_kubeadm_node() {
  if [[ $1 == node1 ]]; then
    ip route add "$SERVICES" via "$NET.11"
  else
    (enter node1 kubeadm token create --print-join-command) >"$LAB_STATE/$1/join"
  fi
  (join_node_cgroups "$1" && boot "$1" ip netns exec "$1" unshare --cgroup)
  await 600 "$1" booted_or_ended "$1"
  [[ -f $LAB_STATE/$1/ready ]] || die "$1 did not start: $(tail -n 20 "$LAB_STATE/log/$1.log")"
}

booted_or_ended() { [[ -f $LAB_STATE/$1/ready ]] || ended "$(<"$LAB_STATE/$1.pid")"; }

start_kubeadm_node() {
  # Whoever deploys on the control plane logs in to the workers.
  install -o deploy -m 600 "$LAB_STATE"/ssh/{id_ed25519,known_hosts} /run/deploy/.ssh
  PAUSE=$(kubeadm_image pause)
  configure_containerd "${HOST#node}"
  shield_containers
  start_containerd
  await_containerd
  # kubeadm starts the kubelet through systemd.
  rm -f /usr/bin/systemctl
  printf '#!/bin/sh\nexec %q _systemctl "$@"\n' "$SELF" >/usr/bin/systemctl
  chmod +x /usr/bin/systemctl
  ip route add "$SERVICES" dev eth0 # without a route, a connection fails before iptables sees it
  import_kubeadm_images pause kube-proxy coredns
  if [[ $HOST == node1 ]]; then init_control_plane; else sh "$LAB_STATE/$HOST/join"; fi
  await 180 "$HOST to be ready" untainted_by_conditions
  await 180 "kube-proxy on $HOST" \
    curl -fsS --connect-timeout 0.3 --cacert /etc/kubernetes/pki/ca.crt "https://$API_SERVICE/livez"
  kubectl -n kube-system rollout status deployment/coredns --timeout 180s
  touch "$LAB_STATE/$HOST/ready"
}

untainted_by_conditions() {
  local state
  state=$(kubectl get node "$HOST" -o 'jsonpath={.status.conditions[?(@.type=="Ready")].status} {.spec.taints}')
  [[ $state == True* && $state != *node.kubernetes.io/* ]]
}

# A privileged pod, such as kube-proxy's, gets a fresh /proc and /sys, which shield_kernel does not cover.
# So runc runs a hook in every container before its program starts, and starts none in which the hook fails.
shield_containers() {
  install "$KUBEADM_FILES/shield" /usr/local/sbin/shield
  # containerd drops its default limit on open files only when it is given no spec.
  # shellcheck disable=SC2016
  ctr oci spec | perl -MJSON::PP -0777 -ne '
    $spec = decode_json($_);
    delete $spec->{process}{rlimits};
    $spec->{hooks}{createContainer} = [{path => "/usr/local/sbin/shield"}];
    print encode_json($spec)' >/etc/containerd/spec.json
  cat >>/etc/containerd/config.toml <<END
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
    base_runtime_spec = "/etc/containerd/spec.json"
END
}

import_kubeadm_images() {
  local name
  for name; do ctr -n k8s.io images import "$KUBEADM_IMAGES/$name.tar"; done
}

init_control_plane() {
  import_kubeadm_images etcd kube-{apiserver,controller-manager,scheduler}
  write_kubeadm_config >/etc/kubeadm.yaml
  kubeadm init --config /etc/kubeadm.yaml
  cp /etc/kubernetes/admin.conf "$KUBECONFIG"
  # This CoreDNS does not know `disable`, and there is no name server to forward to.
  kubectl -n kube-system get configmap coredns -o yaml |
    sed '/^ *disable /d; /^ *forward /,/^ *}/d' | kubectl replace -f -
  kubectl -n kube-system delete pods --selector k8s-app=kube-dns --wait=false
}

# All that is not set here is kubeadm's default.
write_kubeadm_config() {
  cat <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $NET.11}
patches: {directory: "$KUBEADM_FILES/patches"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $KUBERNETES
networking: {serviceSubnet: $SERVICES}
etcd: {local: {imageTag: $(kubeadm_image etcd | cut -d: -f2)}}
dns: {imageTag: $(kubeadm_image coredns | cut -d: -f2)}
# On a busy machine they would lose their leases, and restart.
controllerManager: {extraArgs: [{name: leader-elect, value: "false"}]}
scheduler: {extraArgs: [{name: leader-elect, value: "false"}]}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: cgroupfs
failSwapOn: false
featureGates: {KubeletInUserNamespace: true} # it goes on if it may not lower its OOM score
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
# Zero leaves a setting alone; some of them are machine-wide.
conntrack: {maxPerCore: 0, min: 0, tcpEstablishedTimeout: 0s, tcpCloseWaitTimeout: 0s}
iptables: {masqueradeAll: true}
oomScoreAdj: 0
END
}

# The stand-in for systemctl. Its one unit is the kubelet.
cmd__systemctl() {
  [[ ${1:-} != daemon-reload ]] || return 0
  if [[ ! ${2:-} =~ ^kubelet(\.service)?$ ]]; then
    echo "Loaded: not-found"
    return 4
  fi
  case $1 in
    status | is-enabled) ;;
    is-active) pgrep --pidfile /run/kubelet.pid &>/dev/null && echo active ;;
    stop) stop_daemon kubelet ;;
    start | restart) stop_daemon kubelet && start_kubeadm_kubelet ;;
    *) die "the stand-in for systemctl cannot $1" ;;
  esac
}

# Its flags are those of the unit in kubeadm's packages.
start_kubeadm_kubelet() {
  # shellcheck source=/dev/null
  source /var/lib/kubelet/kubeadm-flags.env
  # shellcheck disable=SC2086
  daemon kubelet kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
    --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS
}
