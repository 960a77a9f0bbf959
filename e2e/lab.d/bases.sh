# Stand-ins for the common public base images, and a builder whose RUN steps reach the package registries.
# The builder is the one host that shares the machine's network. It listens on loopback and a unix socket only.

NODEJS=22
# The stages of bases/Dockerfile that are served. e2e/internal/bases knows their other names.
STAND_INS=(debian static node golang python nginx nginx-unprivileged redis postgres dockerfile)
PUBLIC_REGISTRIES=(docker.io gcr.io ghcr.io quay.io)
BASES=$LAB_TOOLS/bases
BUILDER_SOCKET=$LAB_STATE/builder.sock

install_bases() {
  provide mmdebstrap unpack_debs mmdebstrap
  provide nodejs conda_create nodejs=$NODEJS
  provide bases-parts make_base_parts
  provide frontend compile_frontend
}

make_base_parts() {
  mkdir -p "$1/certificates"
  "$LAB_TOOLS/mmdebstrap/usr/bin/mmdebstrap" --quiet --variant=apt --include=ca-certificates,busybox,passwd,curl,libstdc++6 \
    bookworm "$1/debian"
  rm -rf "${1:?}"/debian/{dev/*,usr/share/{doc,info,locale}}
  # The machine may reach the package registries through a proxy with an authority of its own.
  cp /etc/ssl/certs/ca-certificates.crt "$1/certificates/machine.crt"
  (cd "$ROOT" && CGO_ENABLED=0 go build -buildvcs=false -o "$1/registry" ./e2e/internal/bases)
}

compile_frontend() {
  cd "$ROOT" && CGO_ENABLED=0 go build -buildvcs=false -o "$1/" github.com/moby/buildkit/frontend/dockerfile/cmd/dockerfile-frontend
}

# bases on|off, outside the lab. The first `on` builds the stand-ins.
cmd_bases() {
  [[ ${1:-} =~ ^(on|off)$ ]] || usage
  init_of workstation >/dev/null || die "the lab is not running; start it with e2e/lab up"
  if [[ $1 == off ]]; then
    halt builder
    rm -rf "${LAB_STATE:?}"/builder{,.sock}
  elif ! init_of builder >/dev/null; then
    install_bases
    (join_cgroups && boot builder unshare --cgroup)
    await 60 "the builder" buildctl --addr "unix://$BUILDER_SOCKET" debug workers
    provide bases build_stand_ins
  fi
  "$SELF" run "$SELF" _serve_bases "$1"
}

# start_builder RESOLV_CONF
start_builder() {
  local registry port=$((20000 + $(cksum <<<"$LAB_STATE" | cut -d' ' -f1) % 10000))
  echo "$1" >/etc/resolv.conf
  daemon bases "$LAB_TOOLS/bases-parts/registry" -images "$BASES" -http "127.0.0.1:$port"
  # The lab's network is out of reach, so a push to workstation:5000 goes to a twin of that registry, with the same files.
  local twin=127.0.$((port / 256)).$((port % 256))
  mkdir -p "$LAB_STATE/workstation/var/lib/registry"
  ln -s "$LAB_STATE/workstation/var/lib/registry" /var/lib/registry
  sed -i "s/.* workstation$/$twin workstation/" /etc/hosts
  start_registry "$twin"
  {
    printf '[registry."%s"]\nhttp = true\n' "127.0.0.1:$port" workstation:5000
    for registry in "${PUBLIC_REGISTRIES[@]}"; do printf '[registry."%s"]\nmirrors = ["127.0.0.1:%s"]\n' "$registry" $port; done
  } >/run/buildkitd.toml
  # Without an address here, a missing stand-in would be looked for at the real registry.
  echo "127.0.0.1 registry-1.docker.io ${PUBLIC_REGISTRIES[*]}" >>/etc/hosts
  daemon buildkitd buildkitd --config /run/buildkitd.toml --containerd-worker=false --oci-worker-net=host --addr "unix://$BUILDER_SOCKET"
}

build_stand_ins() {
  local name parts=$LAB_TOOLS/bases-parts
  for name in "${STAND_INS[@]}"; do
    buildctl --addr "unix://$BUILDER_SOCKET" build --progress quiet --frontend dockerfile.v0 --opt "target=$name" \
      --local "context=$ROOT/e2e/lab.d" --local "dockerfile=$ROOT/e2e/lab.d/bases" \
      --local "root=$parts/debian" --local "certificates=$parts/certificates" --local "nodejs=$LAB_TOOLS/nodejs" \
      --local "goroot=$(tail -n 1 "$LAB_STATE/go.env")" --local "frontend=$LAB_TOOLS/frontend" \
      --opt=context:{root=local:root,certificates=local:certificates,nodejs=local:nodejs,goroot=local:goroot,frontend=local:frontend} \
      --output "type=oci,tar=false,name=$name:$name,dest=$1,compression-level=1"
  done
}

# The nodes take the workstation for a mirror of the public registries, and its own programs take it for them.
cmd__serve_bases() {
  local node hosts=(registry-1.docker.io index.docker.io "${PUBLIC_REGISTRIES[@]}") names
  stop_daemon bases
  sed -i '/ registry-1.docker.io /d' /etc/hosts
  for node in $(kubectl get nodes -o 'jsonpath={.items[*].metadata.name}'); do (enter "$node" "$SELF" _mirror_bases "$1"); done
  [[ $1 == on ]] || return 0
  if [[ ! -f /run/bases.crt ]]; then
    names=$(printf ',DNS:%s' "${hosts[@]}")
    openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=bases -addext "subjectAltName=${names#,}" \
      -keyout /run/bases.key -out /run/bases.crt 2>/dev/null
    cat /run/bases.crt >>/etc/ssl/certs/ca-certificates.crt # of this host only
  fi
  echo "$NET.1 ${hosts[*]}" >>/etc/hosts
  daemon bases "$LAB_TOOLS/bases-parts/registry" -images "$BASES" -http "$NET.1:5001" \
    -https "$NET.1:443" -cert /run/bases.crt -key /run/bases.key
  await 30 "the stand-ins' registry" curl -fsS https://ghcr.io/v2/
}

cmd__mirror_bases() {
  local registry dir
  for registry in "${PUBLIC_REGISTRIES[@]}"; do
    dir=/etc/containerd/certs.d/$registry
    rm -rf "$dir"
    [[ $1 == on ]] || continue
    mkdir -p "$dir"
    printf 'server = "%s"\n[host."%s"]\n' http://workstation:5001{,} >"$dir/hosts.toml"
  done
}
