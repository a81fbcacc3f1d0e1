# shellcheck shell=bash
# Sourced by the scripts that run tests on a real GPU. They list what they ran in the file $GPU_OUTCOMES, each as a line
# "passed NAME", "skipped NAME" or "failed NAME", and end with a report of it. A "began NAME" with no "ended NAME" has failed.
# A line "reason NAME TEXT" says why a test of ctest's did not pass.

# Exits unless there is a GPU.
begin_gpu_run() {
  gpus=$(timeout 30 nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null) || gpus=''
  if [ -z "$gpus" ]; then
    echo "$0: this needs an NVIDIA GPU, and nvidia-smi finds none. Nothing was tested." >&2
    exit 1
  fi
  GPU_OUTCOMES=$(mktemp)
  export GPU_OUTCOMES TEST_REQUIRE_GPU=1
  trap 'rm -f "$GPU_OUTCOMES"' EXIT
}

# attempt NAME command...
attempt() {
  local outcome=passed
  printf '\n== %d s: %s\n' $SECONDS "$1"
  "${@:2}" || outcome=failed
  echo "$outcome $1" >>"$GPU_OUTCOMES"
}

# Copies ctest's output, and lists the tests in it.
note_ctest_outcomes() {
  awk '{ print; fflush() }
    /^ *[0-9]+\/[0-9]+ +Test +#[0-9]+: / {
      outcome = / Passed / ? "passed" : /[*]Skipped / ? "skipped" : "failed"
      print outcome, $4 (/[*]Timeout / ? " (ran out of time)" : "") >>ENVIRON["GPU_OUTCOMES"]
    }'
}

# note_left_out [group...]
# Reads ctest's list, and notes those that have not run. CMake lists a group only if the machine has what it needs.
note_left_out() {
  local listed name
  listed=$(awk '$2 ~ /^#/ { print $3 }')
  for name in $listed; do
    grep -qF " $name" "$GPU_OUTCOMES" || echo "skipped $name (left out)" >>"$GPU_OUTCOMES"
  done
  for name in "$@"; do
    [[ $listed = *gpu.$name.* ]] || echo "skipped gpu.$name (not on this machine)" >>"$GPU_OUTCOMES"
  done
}

# gpu_report LAUNCHER [line...]
# It fails if anything failed, or nothing passed. What several ranks have listed counts once, by the worst.
gpu_report() {
  printf '\n== Report, after %d s\n' $SECONDS
  echo "GPU:     $(cut -d, -f1 <<<"$gpus" | sort | uniq -c | sed -E 's/^ *([0-9]+) /\1 x /' | paste -sd,)"
  echo "driver:  ${gpus##*, }"
  echo "MPI:     $("$1" --version 2>&1 | head -n 1), at $1"
  [ $# = 1 ] || printf '%s\n' "${@:2}"
  awk 'BEGIN { badness["passed"] = 1; badness["skipped"] = 2; badness["failed"] = 3 }
    function note(outcome, name) {
      if (!(name in worst)) names[++count] = name
      if (!(name in worst) || badness[outcome] > badness[worst[name]]) worst[name] = outcome
    }
    { name = substr($0, length($1) + 2) }
    $1 in badness { note($1, name) }
    $1 == "reason" { reasons[$2] = " (" substr(name, length($2) + 2) ")" }
    $1 == "began" { running[name]++ }
    $1 == "ended" { running[name]-- }
    END {
      for (name in running) if (running[name] > 0) note("failed", name " (never ended)")
      for (i = 1; i <= count; i++) total[worst[names[i]]]++
      printf "passed %d, failed %d, skipped %d\n", total["passed"], total["failed"], total["skipped"]
      for (i = 1; i <= count; i++) if (worst[names[i]] != "passed") print "  " worst[names[i]] ": " names[i] reasons[names[i]]
      exit (total["failed"] > 0 || total["passed"] == 0)
    }' "$GPU_OUTCOMES"
}
