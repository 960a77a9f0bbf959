# Starting and ending the lab.

cmd_up() {
  if [[ -f $LAB_STATE/ready ]] && init_of workstation >/dev/null; then
    echo "lab: already up"
    return
  fi
  local dir
  for dir in "$ROOT" "$LAB_STATE" "$LAB_TOOLS"; do
    [[ ! $dir =~ ^/(run|var/(lib|log|cache))/ ]] || die "$dir would be hidden: each lab host has its own ${BASH_REMATCH[0]}"
  done
  cmd_down
  [[ ! -e $LAB_STATE ]] || die "$LAB_STATE is not this lab's; remove it, or set LAB_NAME"
  cmd_install
  if is_kubeadm; then install_kubeadm; fi

  mkdir -p "$LAB_STATE"/{log,pki,ssh}
  chmod 700 "$LAB_STATE" "$LAB_STATE/ssh"
  cd "$LAB_STATE"
  make_cgroups >cgroups
  kernel_settings >kernel
  (cd "$ROOT" && go env GOCACHE GOMODCACHE GOROOT) >go.env
  make_ssh_keys
  is_kubeadm || make_api_keys
  (join_cgroups && boot workstation unshare --net --cgroup)
  await 180 "the workstation" test -f workstation/ready
  if is_kubeadm; then "$SELF" add node1; else add_first_nodes; fi
  await 60 "the default service account" "$SELF" run kubectl get serviceaccount default
  touch ready
  "$SELF" run kubectl get nodes -o wide
}

add_first_nodes() {
  local node pids=()
  for node in node1 node2; do
    "$SELF" add "$node" &
    pids+=($!)
  done
  for node in "${pids[@]}"; do wait "$node"; done
  "$SELF" run "$SELF" _await_services
}

cmd_down() {
  # Only a folder that this script made is removed.
  [[ -f $LAB_STATE/cgroups ]] && ! grep -qv /shipit-lab- "$LAB_STATE/cgroups" || return 0
  halt builder
  halt workstation
  await 30 "the lab's cgroups to empty" remove_cgroups
  rm -rf --one-file-system "$LAB_STATE"
}

make_api_keys() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >pki/tokens
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=lab \
    -addext "subjectAltName=IP:$NET.1,IP:$API_SERVICE,DNS:kubernetes.default.svc,DNS:kubernetes.default.svc.cluster.local" \
    -keyout pki/api.key -out pki/api.crt 2>/dev/null
  cat >kubeconfig <<END
apiVersion: v1
kind: Config
current-context: lab
clusters: [{name: lab, cluster: {server: "https://$NET.1:6443", certificate-authority: $LAB_STATE/pki/api.crt}}]
users: [{name: admin, user: {token: $token}}]
contexts: [{name: lab, context: {cluster: lab, user: admin}}]
END
}

make_ssh_keys() {
  ssh-keygen -q -t ed25519 -N '' -f pki/ssh_host
  ssh-keygen -q -t ed25519 -N '' -f ssh/id_ed25519
  cp ssh/id_ed25519.pub ssh/authorized_keys
  echo "node?,$NET.* $(cat pki/ssh_host.pub)" >ssh/known_hosts
}
