# Timed steps, in the foreground or the background. WORK is a scratch folder.

declare -A BACKGROUND=()

# step NAME COMMAND...: run it and say how long it took, by the clock and in processor time of its own.
step() {
  local TIMEFORMAT="== $1: %0Rs (processor %0U+%0Ss)"
  time "${@:2}"
}

# start NAME COMMAND...: a step in the background, in a process group of its own, with its output held back.
start() {
  set -m
  (step "$@") </dev/null >"$WORK/$1.log" 2>&1 &
  set +m
  BACKGROUND[$1]=$!
}

# finish NAME: wait for a started step, show its output, and return its status.
finish() {
  local status=0
  wait "${BACKGROUND[$1]}" || status=$?
  unset "BACKGROUND[$1]"
  cat "$WORK/$1.log"
  return "$status"
}

stop_steps() {
  local pid
  for pid in "${BACKGROUND[@]}"; do kill -- "-$pid" 2>/dev/null || true; done
}
