#!/usr/bin/env bash
# Usage: benches/agents.sh KERNELYARD [OLDER_KERNELYARD]
# Times four new agents on a commit that the fleet has built but for one file, and compares them with an older binary.
# The agents have the toolchains, but nothing else. Each time is the median of ROUNDS runs, 3 by default.
# It takes jq and bubblewrap, which gives each agent an empty compiler cache at the usual path.
mapfile -t binaries < <(realpath "$@")
# shellcheck source=benches/common.sh
. "$(dirname "$0")/common.sh"
mkdir "$scratch/library"
cd "$scratch/library" || exit
write_library

# Prints the seconds that four new agents take for a run.
run_on_new_agents() {
  local agents=() node
  for _ in 1 2 3 4; do
    node=$(mktemp -d -p "$scratch")
    mkdir "$node/objects"
    KERNELYARD_HOME=$node/home bwrap --dev-bind / / --bind "$node/objects" "$KERNELYARD_CACHE/objects" \
      "$kernelyard" agent --name "${node##*.}" 2>>"$scratch/agents.log" &
    agents+=($!)
  done
  wait_for_agents "$kernelyard" 4
  seconds "$kernelyard" run
  for agent in "${agents[@]}"; do pkill --parent "$agent"; done
  wait "${agents[@]}"
}

# Usage: measure BINARY TIMES_FILE
measure() {
  kernelyard=$1
  start_coordinator "$kernelyard" "$2.home"
  mkdir -p "$KERNELYARD_CACHE/objects"
  run_on_new_agents >"$2.first"
  printf '%s, before the fleet has built anything: %.2f s\n' "$1" "$(<"$2.first")"
  for _ in $(rounds); do
    echo "int changed$RANDOM$RANDOM() { return 1; }" >>kernel1.cu
    run_on_new_agents >>"$2"
  done
}
compare measure "${binaries[@]}"
