# What makes a set of namespaces a host. The workstation runs on the machine, the nodes inside the workstation.

# boot HOST COMMAND...: run COMMAND, which ends in `unshare`, so that HOST's process 1 is this script.
# Ending that process ends all that the host started.
boot() {
  setsid "${@:2}" --pid --fork --kill-child --mount --mount-proc --uts "$SELF" _boot "$1" "$LAB_STATE" \
    </dev/null >"$LAB_STATE/log/$1.log" 2>&1 &
  echo $! >"$LAB_STATE/$1.pid"
  disown
}

cmd__boot() {
  local name_servers
  name_servers=$(</etc/resolv.conf)
  become_host "$1"
  case $1 in
    workstation) start_workstation ;;
    builder) start_builder "$name_servers" ;;
    *) start_node ;;
  esac
  # shellcheck disable=SC2016
  exec busybox sh -c 'while :; do sleep 3600 & wait; done'
}

# init_of HOST prints its process 1. The command line is checked, since process ids are reused.
init_of() {
  local pid
  read -r pid 2>/dev/null <"$LAB_STATE/$1.pid" || return
  [[ $(tr '\0' ' ' 2>/dev/null <"/proc/$pid/cmdline") == *" _boot $1 $LAB_STATE " ]] || return
  pgrep -P "$pid"
}

halt() {
  local init
  init=$(init_of "$1") || return 0
  kill -KILL "$init"
  await 60 "$1 to end" ended "$init"
}

# enter HOST COMMAND... replaces this process.
enter() {
  local init
  init=$(init_of "$1") || die "$1 is not running; start the lab with e2e/lab up"
  exec nsenter -t "$init" -m -u -n -p -C --wdns="$PWD" \
    env -u SSH_AUTH_SOCK -u BUILDKIT_HOST -u DOCKER_HOST -u DOCKER_CONTEXT -u DOCKER_CONFIG -u KUBECACHEDIR \
    -u XDG_RUNTIME_DIR "${KEPT_APART[@]}" HOME="$LAB_STATE/$1/home" KUBECONFIG="$LAB_STATE/kubeconfig" \
    SHIPIT_LAB="$SELF" "${@:2}"
}

# Coming from outside, forget the caller's proxies and own folders, except Go's: the examples compile in the lab.
KEPT_APART=()
enter_workstation() {
  init_of workstation >/dev/null || die "the lab is not running; start it with e2e/lab up"
  local go_env
  mapfile -t go_env <"$LAB_STATE/go.env"
  KEPT_APART=(-u{http,https,all}_proxy -u{HTTP,HTTPS,ALL}_PROXY -u XDG_CACHE_HOME -u XDG_CONFIG_HOME -u XDG_DATA_HOME -u XDG_STATE_HOME
    GOCACHE="${go_env[0]}" GOMODCACHE="${go_env[1]}" PATH="${go_env[2]}/bin:$PATH")
  join_cgroups hosts
  enter workstation "$@"
}

cmd_run() {
  (($#)) || usage
  exec "$@"
}

cmd_on() {
  (($# > 1)) || usage
  enter "$@"
}

# daemon NAME COMMAND...: start a program that outlives its caller, with none of the caller's settings.
daemon() {
  (cd / && exec env -i PATH="$PATH" HOME="$LAB_STATE/$HOST/home" setsid "${@:2}") \
    </dev/null >>"$LAB_STATE/log/$HOST-$1.log" 2>&1 &
  echo $! >"/run/$1.pid"
  disown
}

# stop_daemon NAME, if it runs.
stop_daemon() {
  local pid
  [[ -f /run/$1.pid ]] || return 0
  pid=$(<"/run/$1.pid")
  kill -KILL "$pid" 2>/dev/null || true
  await 30 "$1 to end" ended "$pid"
  rm "/run/$1.pid"
}

# private_overlay FOLDER [LAYER]: changes to FOLDER stay on this host.
private_overlay() {
  local dir=$LAB_STATE/$HOST$1
  mkdir -p "$dir".{upper,work}
  mount -t overlay none -o "lowerdir=${2:+$2:}$1,upperdir=$dir.upper,workdir=$dir.work" "$1"
}

# Give this host its own name, cgroup view, system folders and home, so that nothing it does reaches the machine's.
become_host() {
  local dir
  [[ -z $HOST ]] || umount --lazy /etc /usr # the workstation's
  HOST=$1
  export HOME=$LAB_STATE/$HOST/home KUBECONFIG=$LAB_STATE/kubeconfig
  hostname "$HOST"
  umount --lazy /sys # if only covered, the cgroups beneath would stay in the mount table, where runc looks for them
  mount -t sysfs none /sys
  mount_cgroups
  mount -t tmpfs -o mode=755 none /run
  shield_kernel
  private_overlay /etc
  private_overlay /usr "$LAB_TOOLS/debian/usr"
  for dir in /var/lib /var/log /var/cache; do
    mkdir -p "$LAB_STATE/$HOST$dir"
    mount --bind "$LAB_STATE/$HOST$dir" "$dir"
  done
  # /tmp is the machine's. Through a shared ssh connection, `server: deploy@node1` would reach another lab's node1.
  install -d -m 700 /tmp/shipit-ssh-0
  mount -t tmpfs -o mode=700 none /tmp/shipit-ssh-0
  write_identity
  printf '%s=%q\n' HOST "$HOST" LAB_STATE "$LAB_STATE" LAB_TOOLS "$LAB_TOOLS" >/run/shipit-lab.env
}

write_identity() {
  local n
  mkdir -p "$HOME"
  cp -a "$LAB_STATE/ssh" "$HOME/.ssh"
  # ssh finds the home folder here, not in $HOME; and sshd turns away a locked account.
  sed -i -E "s|^(root:([^:]*:){4})[^:]*|\1$HOME|" /etc/passwd
  usermod --password '*' root
  rm -rf /etc/machine-id /etc/hosts /etc/resolv.conf /etc/docker /etc/buildkit /etc/containerd /etc/cni
  openssl rand -hex 16 >/etc/machine-id
  : >/etc/resolv.conf
  printf '127.0.0.1 localhost\n%s workstation\n' "$NET.1" >/etc/hosts
  for n in {1..9}; do echo "$NET.1$n node$n"; done >>/etc/hosts
  id sshd &>/dev/null || useradd --system --no-log-init --home-dir /run/sshd sshd
  mkdir /run/sshd
}

# Machine-wide settings are read-only. The kubelet and dockerd insist on some values, so they see stand-ins for those.
shield_kernel() {
  local s
  for s in /proc/sys/{kernel,vm,net/netfilter} /sys/module; do
    [[ -d $s ]] || continue
    mount --bind $s $s
    mount -o remount,bind,ro $s
  done
  for s in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${s#*=}" >"/run/${s//[\/=]/-}"
    mount --bind "/run/${s//[\/=]/-}" "/proc/sys/${s%=*}"
  done
}
