# The seven images that kubeadm would pull, made from the lab's programs. They share one layer.

KUBEADM_IMAGES=$LAB_TOOLS/kubeadm-$KUBERNETES

install_kubeadm() {
  cmd_install debian kubernetes dns
  provide "${KUBEADM_IMAGES##*/}" make_kubeadm_images
}

# kubeadm_image NAME prints the image's full name.
kubeadm_image() { grep "/$1:" "$KUBEADM_IMAGES/names"; }

make_kubeadm_images() {
  local etcd=$LAB_TOOLS/debian/usr/bin/etcd version name
  mkdir -p "$1/work"
  cd "$1/work" || exit
  # etcd and CoreDNS are older than kubeadm's. It chooses etcd's flags by the tag.
  version=$("$etcd" --version | awk 'NR == 1 { print $3 }')
  kubeadm config images list --kubernetes-version $KUBERNETES |
    sed "s|/etcd:.*|/etcd:$version-0|; s|/coredns:.*|/coredns:v$COREDNS|" >../names
  make_kubeadm_base "$etcd"

  for name in kube-{apiserver,controller-manager,scheduler}; do
    install -D "$(command -v $name)" "root/usr/local/bin/$name"
    pack_kubeadm_image $name
  done
  install -D "$(command -v kube-proxy)" root/usr/local/libexec/kube-proxy
  install -D "$ROOT/e2e/lab.d/kubeadm/kube-proxy" root/usr/local/bin/kube-proxy
  pack_kubeadm_image kube-proxy
  install -D "$etcd" root/usr/local/bin/etcd
  pack_kubeadm_image etcd
  install -D "$LAB_TOOLS/coredns/bin/coredns" root/coredns
  pack_kubeadm_image coredns '"/coredns"'
  mkdir root
  pack_kubeadm_image pause '"/bin/busybox", "sleep", "inf"'
  rm -r "$1/work"
}

# make_kubeadm_base ETCD: busybox, iptables, and the libraries. The programs that ldd calls static need the loader too.
make_kubeadm_base() {
  local iptables=/usr/sbin/xtables-nft-multi extensions name
  extensions=$(echo /usr/lib/*/xtables)
  install -D "$BUSYBOX" base/bin/busybox
  ln -s busybox base/bin/sh
  { ldd "$1" $iptables "$extensions"/*.so | grep -o '/[^ ]* (' | cut -d' ' -f1 && echo $iptables; } | sort -u |
    xargs cp --parents --dereference -t base
  mkdir -p "base$extensions"
  cp -R "$extensions"/. "base$extensions"
  for name in {iptables,ip6tables}{,-save,-restore}; do ln -s "${iptables##*/}" "base/usr/sbin/$name"; done
  tar -C base -cf base.tar .
}

# pack_kubeadm_image NAME [ENTRYPOINT]: put the folder `root` on the base, as `docker save` would write it.
pack_kubeadm_image() {
  tar -C root -cf layer.tar .
  cat >config.json <<END
{"os": "linux", "architecture": "$(dpkg --print-architecture)",
 "config": {"Env": ["PATH=/usr/local/bin:/usr/sbin:/bin"], "Entrypoint": [${2:-}]},
 "rootfs": {"type": "layers", "diff_ids": ["$(digest_of base.tar)", "$(digest_of layer.tar)"]}}
END
  printf '[{"Config": "config.json", "RepoTags": ["%s"], "Layers": ["base.tar", "layer.tar"]}]' \
    "$(kubeadm_image "$1")" >manifest.json
  tar -cf "../$1.tar" manifest.json config.json base.tar layer.tar
  rm -r root
}
