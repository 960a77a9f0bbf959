# The lab's own cgroup. Its hosts see it as the root, so every cgroup that their containers make is
# beneath it, and removing it touches nobody else's.

cgroup_v1() { grep -q ':memory:' /proc/self/cgroup; }

# make_cgroups prints the lab's folder in each hierarchy.
make_cgroups() {
  local name controllers path dir
  name=shipit-lab-$(cksum <<<"$LAB_STATE" | cut -d' ' -f1)
  if ! cgroup_v1; then
    # At the top, since a cgroup that holds processes cannot hand controllers down.
    mkdir -p "/sys/fs/cgroup/$name/hosts"
    echo "/sys/fs/cgroup/$name"
    return
  fi
  while IFS=: read -r _ controllers path; do
    [[ -n $controllers && $controllers != name=* ]] || continue
    dir=/sys/fs/cgroup/$controllers${path%/}/$name
    make_v1_cgroup "$dir"
    # By default the whole cluster would weigh as much as one thread of a compiler beside it.
    [[ ! -f $dir/cpu.shares ]] || echo 8192 >"$dir/cpu.shares"
    echo "$dir"
  done </proc/self/cgroup
}

# join_cgroups [LEAF]: move this process into the lab's cgroup, or into LEAF beneath it where that exists.
join_cgroups() {
  local dir
  while read -r dir; do
    [[ ! -d $dir/${1:-} ]] || dir+=/${1:-}
    echo "$BASHPID" >"$dir/cgroup.procs"
  done <"$LAB_STATE/cgroups"
}

remove_cgroups() {
  local dir
  while read -r dir; do
    [[ ! -d $dir ]] || find "$dir" -depth -type d -exec rmdir {} + || return
  done <"$LAB_STATE/cgroups"
}

# mount_cgroups gives a host its view of them.
mount_cgroups() {
  local controllers
  if ! cgroup_v1; then
    mount -t cgroup2 none /sys/fs/cgroup
    echo $$ >/sys/fs/cgroup/hosts/cgroup.procs
    return
  fi
  mount -t tmpfs none /sys/fs/cgroup
  for controllers in $(cut -d: -f2 /proc/self/cgroup | grep -v '^name='); do
    mkdir "/sys/fs/cgroup/$controllers"
    mount -t cgroup -o "$controllers" none "/sys/fs/cgroup/$controllers"
  done
}

# join_node_cgroups NODE, on the workstation: move this process into a cgroup that can be the root of NODE's.
# Kubelets that make cgroups for their pods would else remove each other's.
join_node_cgroups() {
  local dir
  if ! cgroup_v1; then
    sed 's/[^ ]\+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
    mkdir -p "/sys/fs/cgroup/$1/hosts"
    echo "$BASHPID" >"/sys/fs/cgroup/$1/cgroup.procs"
    return
  fi
  for dir in /sys/fs/cgroup/*; do
    make_v1_cgroup "$dir/$1"
    echo "$BASHPID" >"$dir/$1/cgroup.procs"
  done
}

# make_v1_cgroup FOLDER. A new cpuset takes no process until it has processors and memory.
make_v1_cgroup() {
  mkdir -p "$1"
  [[ -f $1/cpuset.cpus ]] || return 0
  cat "$1/../cpuset.cpus" >"$1/cpuset.cpus"
  cat "$1/../cpuset.mems" >"$1/cpuset.mems"
}
