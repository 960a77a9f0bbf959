# Checking that the lab leaves the machine's kernel settings alone.

# These count something, or are changed by the kernel itself.
KERNEL_COUNTERS='fs\.(aio-nr|dentry-state|file-nr|inode-(nr|state)|quota\.[a-z_]+)|net\.netfilter\.nf_conntrack_count'
KERNEL_COUNTERS+='|kernel\.(ns_last_pid|perf_event_max_sample_rate|pty\.nr|random\.(entropy_avail|uuid))'

kernel_settings() {
  local file
  sysctl -a 2>/dev/null | grep -Ev "^($KERNEL_COUNTERS) = "
  for file in /sys/module/nf_conntrack/parameters/*; do
    [[ ! -f $file ]] || echo "$file = $(<"$file")"
  done
}

# kernel, outside the lab: fail if a setting is not as it was before `up`. Settings come and go with modules and
# network devices, so only those that exist at both times count. One setting may have several lines.
cmd_kernel() {
  [[ -s $LAB_STATE/kernel ]] || die "the lab is not running; start it with e2e/lab up"
  kernel_settings | awk -F ' = ' '
    NR == FNR { before[$1] = before[$1] " " $2; next }
    $1 in before { now[$1] = now[$1] " " $2 }
    END {
      for (name in now) {
        compared++
        if (now[name] == before[name]) continue
        changed++
        print name " was" before[name] ", and is now" now[name]
      }
      printf "%d of %d kernel settings have changed since the lab started\n", changed, compared
      exit changed > 0 || compared == 0
    }' "$LAB_STATE/kernel" -
}
