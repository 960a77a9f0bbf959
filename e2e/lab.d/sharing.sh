# Ways for nodes to get images from inside the cluster: Spegel, and a registry on node1.

SPEGEL_PORT=30020

# spegel on|off NODE...: Spegel needs containerd 2.2, so not node2. The peers find each other through node1 and node3.
cmd_spegel() {
  [[ ${1:-} =~ ^(on|off)$ && $# -gt 1 ]] || usage
  [[ $1 == off || -f $LAB_TOOLS/spegel/.complete ]] || die "Spegel is not compiled; run e2e/lab install spegel outside the lab"
  local node
  for node in "${@:2}"; do (enter "$node" "$SELF" "_spegel_$1"); done
  # It is ready once it has a peer.
  [[ $1 == on && $# -gt 2 ]] || return 0
  for node in "${@:2}"; do await 120 "Spegel on $node" curl -fsS --max-time 2 "http://$node:$SPEGEL_PORT/readyz"; done
}

cmd__spegel_on() {
  local dir=/etc/containerd/certs.d/shipit.invalid n
  cmd__spegel_off
  for n in 1 3; do echo "$NET.1$n spegel-peers"; done >>/etc/hosts
  mkdir -p "$dir"
  printf 'server = "https://shipit.invalid"\n[host."http://%s:%s"]\ncapabilities = ["pull", "resolve"]\n' "$HOST" $SPEGEL_PORT >"$dir/hosts.toml"
  # The default of 20 ms for finding a peer is too short when all nodes share a few cores.
  daemon spegel "$LAB_TOOLS/spegel/bin/spegel" --log-level DEBUG registry --registry-addr ":$SPEGEL_PORT" --mirrored-registries https://shipit.invalid \
    --bootstrap-kind dns --dns-bootstrap-domain spegel-peers --debug-web-enabled=false \
    --mirror-resolve-timeout 5s --data-dir /var/lib/spegel
}

cmd__spegel_off() {
  stop_daemon spegel
  rm -rf /etc/containerd/certs.d/shipit.invalid
  sed -i '/ spegel-peers$/d' /etc/hosts
}

# registry on|off: off deletes what it holds.
cmd_registry() {
  [[ ${1:-} =~ ^(on|off)$ ]] || usage
  enter node1 "$SELF" _registry "$1"
}

cmd__registry() {
  stop_daemon registry
  rm -rf /var/lib/registry
  [[ $1 == on ]] || return 0
  start_registry "$NET.11"
  await 60 "the registry on node1" curl -fsS http://node1:5000/v2/
}

# start_registry ADDRESS
start_registry() {
  printf 'version: 0.1\nhttp: {addr: "%s:5000"}\nstorage: {filesystem: {rootdirectory: /var/lib/registry}}\n' "$1" >/run/registry.yml
  daemon registry docker-registry serve /run/registry.yml
}
