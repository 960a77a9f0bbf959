# The container's side of Checked. After the data and the marker it prints a report, which descriptor 6 collects.
#
# Every process here is waited for by its parent. PostgreSQL is often process 1, and it restarts all of its
# connections if it inherits a process that then fails. So a transfer is ended by killing only its `cat`.
direction=$1 command=$2 marker=$3 tag=$4
read -r _ # AfterEmptyLine has the reason.

for program in cat sha256sum sleep tee wc; do
  if ! command -v $program >/dev/null; then
    printf '%smissing %s\nend\n' "$marker" $program
    exit
  fi
done

# An earlier transfer may have lost its connection unnoticed. Its cat has the tag as descriptor 7. The shell
# that waits for an upload's command has it as descriptor 8.
for process in /proc/[0-9]*; do
  if [ "$process/fd/7" -ef "$tag" ]; then kill "${process#/proc/}"; fi
done 2>/dev/null
for process in /proc/[0-9]*; do
  if [ "$process/fd/8" -ef "$tag" ]; then echo "waiting for the command of an interrupted restore to end" >&2; fi
  while [ "$process/fd/8" -ef "$tag" ]; do sleep 1; done
done

pass_on() { exec cat 7<"$tag"; }

run() {
  (exec sh -ec "$command" 3>&- 4>&- 5>&- 8>&-)
  echo "exit $?" >&6
}

# Copies its input to descriptor 4, and reports the hash.
checksum() { { tee /dev/fd/4 || echo "status $?" >&6; } | sha256sum >&6; }

download() {
  exec 5<&0
  {
    exec 4>&1
    report=$({ run </dev/null | checksum; } 6>&1)
    printf '%s%s\nend\n' "$marker" "$report"
  } | {
    exec 3<&0 </dev/null
    pass_on <&3 &
    exec 3<&-
    read -r _ <&5
    kill $! 2>/dev/null
    wait
  }
}

upload() {
  exec 6>&1
  printf %s "$marker"
  pass_on | checksum 4>&1 | {
    { exec 8<"$tag"; run 2>&1; } | pass_on >&2
    echo "unread $(wc -c)"
  }
  echo end
}

"$direction"
