# Compiling test programs once, and running them outside the lab and inside it.

# compile_tests FOLDER PACKAGES [FLAG...]: PACKAGES is a list with one on each line.
compile_tests() {
  local packages
  mapfile -t packages <<<"$2"
  go test -c -vet=off -o "$1/" "${@:3}" "${packages[@]/#/./}"
}

# run_package PASS PACKAGE COMMAND...: run a test program in its package's folder, and report on it.
run_package() {
  local pass=$1 package=$2 log=$WORK/$1-${2//\//-}${LOG_SUFFIX:-} begin=$SECONDS status=0
  (cd "$package" && exec "${@:3}" -test.v -test.timeout "$TIMEOUT") </dev/null >"$log.log" 2>&1 || status=$?
  awk -f e2e/test.d/report.awk -v "pass=$pass" -v "package=$package" -v "status=$status" \
    -v "elapsed=$((SECONDS - begin))" -v "results=$WORK/$pass.results" "$log.log" >"$log.report"
  cat "$log.report"
}

# in_turns LIMIT FUNCTION LIST: call FUNCTION for each line of LIST, LIMIT at a time.
in_turns() (
  running=0
  for item in $3; do
    ((running++ < $1)) || wait -n
    "$2" "$item" &
  done
  wait
)

# on_machine PASS PACKAGE FOLDER
on_machine() { PATH=$PATH:$LAB_TOOLS/relays/usr/bin run_package "$1" "$2" "$3/${2##*/}.test" -test.run "$FILTER"; }
unit_tests() { on_machine unit "$1" "$WORK/tests"; }
race_tests() { on_machine race "$1" "$WORK/race"; }

# in_lab PASS PACKAGE TESTS FLAG...: TESTS has a name on each line, and may be empty.
in_lab() {
  [[ -n $3 ]] || return 0
  local subtests=
  [[ $FILTER != */* ]] || subtests=/${FILTER#*/}
  run_package "$1" "$2" "$ROOT/e2e/lab" run "$WORK/tests/${2##*/}.test" -test.run "^(${3//$'\n'/|})\$$subtests" "${@:4}"
}

# The cluster tests are those that asked for the cluster during the unit pass.
wanting_cluster() {
  awk -v "package=$1" '$1 == "CLUSTER" && $2 == package { sub(/\/.*/, "", $3); print $3 }' "$WORK/unit.results" | sort -u
}

cluster_tests() { in_lab cluster "$1" "$(wanting_cluster "$1" | grep -v ^TestDisrupt)" -test.parallel "${E2E_PARALLEL:-6}"; }
disruptive_tests() { in_lab disruptive "$1" "$(wanting_cluster "$1" | grep ^TestDisrupt)" -test.parallel 1; }

list_soak_tests() { (cd "$1" && "$WORK/tests/${1##*/}.test" -test.list "${FILTER%%/*}" | grep ^TestSoak) || true; }

# soak_tests PACKAGES: the tests disturb their cluster and mostly wait, so several labs can share them.
soak_tests() {
  local package name ordinary=() kubeadm=()
  for package in $1; do
    for name in $(list_soak_tests "$package"); do
      if [[ $name == TestSoakKubeadm* ]]; then kubeadm+=("$package:$name"); else ordinary+=("$package:$name"); fi
    done
  done
  ((${#ordinary[@]} == 0)) || share_soak_tests "${ordinary[@]}"
  # Last, when all labs but the first are down.
  ((${#kubeadm[@]} == 0)) || in_another_lab kubeadm kubeadm_tests "${kubeadm[@]}"
}

# share_soak_tests PACKAGE:TEST...
share_soak_tests() {
  local lab
  lab_up
  for ((lab = 2; lab <= ${E2E_LABS:-1}; lab++)); do start "soak tests in lab $lab" in_another_lab "$lab" take_soak_tests "$@"; done
  take_soak_tests "$@"
  for ((lab = 2; lab <= ${E2E_LABS:-1}; lab++)); do finish "soak tests in lab $lab"; done
}

# take_soak_tests PACKAGE:TEST...: run those that no other lab has taken.
take_soak_tests() {
  local item
  for item; do
    mkdir "$WORK/taken-${item//\//-}" 2>/dev/null || continue
    # A test cannot start this builder itself, since it needs the machine's network.
    [[ $item != *StandIns* ]] || e2e/lab bases on
    LOG_SUFFIX=-${item#*:} SHIPIT_SOAK=1 in_lab soak "${item%:*}" "${item#*:}" -test.parallel 1
    [[ $item != *StandIns* ]] || e2e/lab bases off
  done
}

# kubeadm_tests PACKAGE:TEST...: a test also fails if a kernel setting has changed, which it cannot see from inside.
kubeadm_tests() {
  local item
  for item; do
    take_soak_tests "$item"
    e2e/lab kernel || echo "FAIL ${item/:/ } 0" >>"$WORK/soak.results"
  done
}

# in_another_lab SUFFIX COMMAND...
in_another_lab() (
  export LAB_STATE=$LAB_STATE-$1
  LAB_IS_OURS=
  trap '[[ -z $LAB_IS_OURS ]] || "$ROOT/e2e/lab" down' EXIT
  lab_up
  "${@:2}"
)

# summarize counts each test once, and fails if any run of any test did.
summarize() {
  echo "slowest:"
  sort -k4,4nr "$WORK"/*.results | awk '$3 !~ /\// && $4 >= 1 && shown++ < 8 { printf "  %4.0fs %s %s\n", $4, $2, $3 }'
  awk '
    BEGIN { rank["PASS"] = 1; rank["FAIL"] = 2 }
    { name = $2 " " $3; if (!(name in result) || rank[$1] > rank[result[name]]) result[name] = $1 }
    END {
      for (name in result) {
        if (result[name] == "CLUSTER") result[name] = "FAIL" # it never ran
        if (result[name] == "FAIL") print "failed: " name
        count[result[name]]++
      }
      printf "%d passed, %d failed, %d skipped\n", count["PASS"], count["FAIL"], count["SKIP"] + count["SOAK"]
      exit count["FAIL"] > 0 || count["PASS"] == 0
    }' "$WORK"/*.results
}
