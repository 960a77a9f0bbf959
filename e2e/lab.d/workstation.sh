# The workstation: the network's hub, BuildKit, the control plane, cluster DNS and a registry.

# The control plane shares the processors with the tests, and memory is the cheaper of the two.
SELDOM_GC=GOGC=300

start_workstation() {
  ip link add br0 address 02:00:00:00:00:01 type bridge # a fixed address, which else follows the nodes' as they come and go
  ip addr add "$NET.1/24" dev br0
  ip link set lo up
  ip link set br0 up
  # As a switch would, it passes traffic between nodes unfiltered. The setting is this network namespace's.
  sysctl -qew net.bridge.bridge-nf-call-iptables=0

  start_buildkitd
  start_registry "$NET.1"
  if is_kubeadm; then await_buildkitd; else start_control_plane; fi
  touch "$LAB_STATE/workstation/ready"
}

start_control_plane() {
  daemon etcd env "$SELDOM_GC" etcd --data-dir /run/etcd --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379
  start_apiserver
  await_apiserver
  # The default request rates would make parallel tests queue.
  local common=(--kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 --kube-api-qps 200 --kube-api-burst 400)
  daemon controllers env "$SELDOM_GC" kube-controller-manager "${common[@]}" \
    --service-account-private-key-file "$LAB_STATE/pki/api.key" --root-ca-file "$LAB_STATE/pki/api.crt"
  daemon scheduler kube-scheduler "${common[@]}"
  start_proxy br0 node1 # under a name that no Node has, it would first wait 30 s for one
  start_dns
  make_pause_image
}

start_buildkitd() {
  printf '[registry."workstation:5000"]\nhttp = true\n' >/run/buildkitd.toml
  daemon buildkitd buildkitd --config /run/buildkitd.toml --containerd-worker=false --oci-worker-net=host \
    --addr unix:///run/buildkit/buildkitd.sock --addr "unix://$LAB_STATE/buildkitd.sock"
}
await_buildkitd() { await 60 BuildKit buildctl --addr unix:///run/buildkit/buildkitd.sock debug workers; }

start_apiserver() {
  local pki=$LAB_STATE/pki
  daemon apiserver env "$SELDOM_GC" kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$NET.1" --bind-address "$NET.1" \
    --tls-cert-file "$pki/api.crt" --tls-private-key-file "$pki/api.key" --token-auth-file "$pki/tokens" \
    --service-account-key-file "$pki/api.key" --service-account-signing-key-file "$pki/api.key" \
    --service-account-issuer https://kubernetes.default.svc --service-cluster-ip-range "$SERVICES" \
    --authorization-mode RBAC --allow-privileged --kubelet-preferred-address-types InternalIP
}
await_apiserver() { await 120 "the API server" kubectl --kubeconfig "$LAB_STATE/kubeconfig" get --raw /readyz; }

make_pause_image() {
  local dir=$LAB_STATE/pause
  mkdir "$dir"
  cp "$BUSYBOX" "$dir"
  printf 'FROM scratch\nCOPY busybox /busybox\nENTRYPOINT ["/busybox", "sleep", "inf"]\n' >"$dir/Dockerfile"
  await_buildkitd
  buildctl --addr unix:///run/buildkit/buildkitd.sock build --progress quiet --frontend dockerfile.v0 \
    --local "context=$dir" --local "dockerfile=$dir" --output "type=oci,name=$PAUSE,dest=$dir.tar"
}
