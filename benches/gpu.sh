#!/usr/bin/env bash
# Usage: benches/gpu.sh KERNELYARD [OLDER_KERNELYARD]
# Prints the share of a GPU's reserved time in which a test runs, for five tests of a minute each.
# One agent builds trees of TREE_MB megabytes, 300 by default, and another tests them on a simulated GPU.
# It takes jq, cc, sqlite3, bubblewrap and mmdebstrap.
mapfile -t binaries < <(realpath "$@")
nvml=$(realpath "$(dirname "$0")/../cli/tests/cli/nvml.c")
# shellcheck source=benches/common.sh
. "$(dirname "$0")/common.sh"
mkdir "$scratch/project" "$scratch/faults"
cd "$scratch/project" || exit
cc -shared -fPIC -o ../libnvidia-ml.so.1 "$nvml"
cat >kernelyard.toml <<EOF
name = "gpu"
axes = { os = "debian-12", vendor = "nvidia", n = [1, 2, 3, 4, 5] }
discover.command = []
compile.command = ["sh", "-c", "head -c ${TREE_MB:-300}MB /dev/urandom > library\${n}"]
test = [{ command = ["sleep", "60"] }]
EOF

for kernelyard in "${binaries[@]}"; do
  fleet=$(mktemp -d -p "$scratch")
  start_coordinator "$kernelyard" "$fleet/home"
  KERNELYARD_HOME=$fleet/builder "$kernelyard" agent --name builder 2>"$fleet/builder.log" &
  KERNELYARD_HOME=$fleet/tester LD_LIBRARY_PATH=$scratch SIMULATED_GPUS=GPU-$RANDOM SIMULATED_FAULTS=$scratch/faults \
    "$kernelyard" agent --name tester 2>"$fleet/tester.log" &
  wait_for_agents "$kernelyard" 2
  seconds "$kernelyard" run >/dev/null
  sqlite3 "$fleet/home/kernelyard.db" "
    SELECT printf('$kernelyard: tests ran for %.1f s of %.1f s, or %.1f %%', sum(seconds), sum(reserved), 100 * sum(seconds) / sum(reserved))
    FROM checks JOIN (SELECT job_id, (ended_at - claimed_at) / 1e3 AS reserved FROM attempts) USING (job_id)
    WHERE name = 'test'"
  jobs -p | xargs kill
  wait
done
