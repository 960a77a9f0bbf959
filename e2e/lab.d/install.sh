# Fetching and compiling the lab's programs, into $LAB_TOOLS.

KUBERNETES=1.34.3
COREDNS=1.8.4
HELM=4.2.0
SOPS=3.13.1
AGE=1.3.1
TILT=0.36.3
KO=0.18.1
SPEGEL=0.8.1
MOBY=v2.0.0-beta.18

# These start no service, and are installed on the machine.
INSTALLED_DEBS=(ca-certificates curl git iproute2 iptables libbsd0 libdevmapper1.02.1 libseccomp2 libwrap0
  openssh-client openssl procps sudo)
# Installing these would start services or displace the machine's own Docker and busybox. They are
# only unpacked, and each lab host lays them over its /usr.
UNPACKED_DEBS=(busybox-static containerd containernetworking-plugins docker-registry docker.io etcd-server
  openssh-server runc tini)

cmd_install() {
  local part
  (($#)) || set -- debian kubernetes dns runtimes
  for part; do
    declare -F "install_$part" >/dev/null || usage
    "install_$part"
  done
}

# provide FOLDER FUNCTION ARGS...: unless $LAB_TOOLS/FOLDER is complete, have FUNCTION fill it. Callers take turns.
provide() (
  local dir=$LAB_TOOLS/$1
  mkdir -p "$LAB_TOOLS"
  exec 9>"$dir.lock"
  flock 9
  [[ ! -f $dir/.complete ]] || return 0
  echo "lab: installing $1" >&2
  rm -rf "$dir"
  "$2" "$dir" "${@:3}"
  touch "$dir/.complete"
)

install_debian() {
  if [[ $(dpkg-query -W -f '${db:Status-Status}\n' "${INSTALLED_DEBS[@]}" 2>&1 | sort -u) != installed ]]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends --no-upgrade "${INSTALLED_DEBS[@]}" >/dev/null
  fi
  provide debian unpack_debs "${UNPACKED_DEBS[@]}"
}
# For the unit tests of the ways to a socket. The nodes do without them, as many real ones do.
install_relays() {
  provide relays unpack_debs socat netcat-openbsd
  ln -sf nc.openbsd "$LAB_TOOLS/relays/usr/bin/nc"
}
install_kubernetes() {
  provide k8s fetch_kubernetes
  [[ -x $LAB_TOOLS/k8s/bin/kube-proxy ]] || provide proxy download_kubernetes kube-proxy
}
install_dns() { provide coredns fetch_coredns; }
install_helm() { provide helm fetch_helm; }
install_sops() { provide sops fetch_sops; }
install_tilt() { provide tilt conda_create tilt=$TILT; }
install_ko() { provide ko fetch_ko; }
install_spegel() { provide spegel compile_spegel; }
# Only unpacked: installing it would register it with the machine's binfmt.
install_qemu() { provide qemu unpack_debs qemu-user-static; }
install_runtimes() { provide gobin compile_runtimes; }
install_docker() { provide moby compile_docker; }

unpack_debs() {
  local deb
  mkdir -p "$1"/{debs,usr/bin,usr/sbin} && cd "$1/debs"
  ln -s usr/bin usr/sbin "$1"
  apt-get update -qq
  apt-get download -qq -o APT::Sandbox::User=root "${@:2}"
  for deb in *.deb; do dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$1"; done
  rm -r "$1/debs"
}

conda_create() { micromamba create -y -q --root-prefix "$LAB_TOOLS/mamba" -p "$1" -c conda-forge "${@:2}" >/dev/null; }

# download URL SUFFIX FILE: fetch URL to FILE, and check it against the SHA-256 published at URL+SUFFIX.
download() {
  local sum
  sum=$(curl -fsSL --retry 3 "$1$2")
  curl -fsSL --retry 3 --create-dirs -o "$3" "$1"
  sha256sum --check --quiet <<<"${sum%% *}  $3" || die "$1 does not match its published checksum"
}

fetch_kubernetes() {
  if command -v micromamba >/dev/null; then
    conda_create "$1" kubernetes-{server,node,client}=$KUBERNETES
    return
  fi
  download_kubernetes "$1" kube-apiserver kube-controller-manager kube-scheduler kubelet kubectl kubeadm
}

# download_kubernetes FOLDER PROGRAM...
download_kubernetes() {
  local program
  for program in "${@:2}"; do
    download "https://dl.k8s.io/release/v$KUBERNETES/bin/linux/$(dpkg --print-architecture)/$program" .sha256 "$1/bin/$program"
    chmod +x "$1/bin/$program"
  done
}

fetch_coredns() {
  if command -v micromamba >/dev/null; then
    conda_create "$1" coredns=$COREDNS
    return
  fi
  # Untried, like the other downloads.
  download "https://github.com/coredns/coredns/releases/download/v$COREDNS/coredns_${COREDNS}_linux_$(dpkg --print-architecture).tgz" \
    .sha256 "$1/coredns.tgz"
  mkdir "$1/bin"
  tar -xzf "$1/coredns.tgz" -C "$1/bin" coredns
}

fetch_helm() {
  if command -v micromamba >/dev/null; then
    conda_create "$1" kubernetes-helm=$HELM
    return
  fi
  download "https://get.helm.sh/helm-v$HELM-linux-$(dpkg --print-architecture).tar.gz" .sha256sum "$1/helm.tar.gz"
  mkdir "$1/bin"
  tar -xzf "$1/helm.tar.gz" -C "$1/bin" --strip-components 1 --wildcards '*/helm'
}

fetch_sops() {
  if command -v micromamba >/dev/null; then
    conda_create "$1" go-sops=$SOPS age=$AGE
    return
  fi
  enter_new_module "$1"
  GOBIN=$1/bin go_quietly install "github.com/getsops/sops/v3/cmd/sops@v$SOPS"
  GOBIN=$1/bin go_quietly install "filippo.io/age/cmd/...@v$AGE"
}

fetch_ko() {
  if command -v micromamba >/dev/null; then
    conda_create "$1" ko=$KO
    return
  fi
  enter_new_module "$1"
  GOBIN=$1/bin go_quietly install "github.com/google/ko@v$KO"
}

enter_new_module() {
  command -v go >/dev/null || die "needs Go: https://go.dev/doc/install"
  mkdir -p "$1/module"
  cd "$1/module" || exit
  export CGO_ENABLED=0
}

# go_quietly ARGS...: go without its line for each module.
go_quietly() { go "$@" 2> >(grep -Ev '^go: (downloading|added|upgraded|finding|found|creating) ' >&2); }

# In a copy of the project's go.mod, these get shipit's versions of all libraries, so Go compiles
# the packages that they have in common once.
compile_runtimes() {
  enter_new_module "$1"
  cp "$ROOT"/go.{mod,sum} .
  go_quietly build -mod=mod -buildvcs=false -tags no_btrfs,no_devmapper,no_zfs -o "$1/" \
    github.com/moby/buildkit/cmd/{buildkitd,buildctl} \
    github.com/containerd/containerd/v2/cmd/{containerd,containerd-shim-runc-v2,ctr}
}

compile_spegel() {
  enter_new_module "$1"
  GOBIN=$1/bin GOTOOLCHAIN=local go_quietly install "github.com/spegel-org/spegel@v$SPEGEL"
}

# Docker does not compile against shipit's version of BuildKit, so it has libraries of its own.
compile_docker() {
  enter_new_module "$1"
  go_quietly mod init lab/docker
  go_quietly get "github.com/moby/moby/v2/cmd/dockerd@$MOBY"
  go_quietly build -buildvcs=false -o "$1/" github.com/moby/moby/v2/cmd/dockerd
}
