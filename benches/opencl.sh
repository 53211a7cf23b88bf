#!/usr/bin/env bash
# Usage: benches/opencl.sh KERNELYARD [THRESHOLD]
# Compares the built-in suite's OpenCL kernels with themselves twenty times, on PoCL, and then with
# a matrix product that does half as much work again. Run it on a machine that is otherwise idle.
# It takes jq.
set -euo pipefail
kernelyard=$(realpath "$1")
threshold=${2:-30%}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export KERNELYARD_HOME=$scratch/home
unset KERNELYARD_COORDINATOR
cp -r "$(dirname "$0")/../cli/suite" "$scratch/suite"
cd "$scratch/suite"
printf '\n[[include]]\ntoolkit = "pocl-7.1"\n' >>kernelyard.toml
git init --quiet
git add .
git -c user.name=bench -c user.email=bench@example.org commit --quiet --message base

# Prints the comparison's exit status, its outcome, how many processes it took a side, and the seconds.
compare() {
  local status=0 start=$SECONDS
  "$kernelyard" perf compare --base HEAD --threshold "$threshold" --processes 300 --json \
    >"$scratch/run.json" 2>/dev/null || status=$?
  echo "$status" "$(jq -r '.comparison | "\(.outcome) \(.benchmarks[0].head_processes)"' "$scratch/run.json")" $((SECONDS - start))
}

echo "exit, outcome, processes, seconds; at a threshold of $threshold"
for _ in {1..20}; do
  compare
done | tee "$scratch/itself"
echo "blocked: $(grep -c '^1 ' "$scratch/itself") of 20; same: $(grep -c ' same ' "$scratch/itself") of 20"

# It goes over half of the tiles, forgets their sum, and goes over all.
loop='for (uint step = 0; step < n / TILE * 3 / 2; ++step) { const uint tile = step % (n / TILE); sum *= step != n / TILE / 2;'
sed -i "s|for (uint tile = 0; .*|$loop|" kernels.cl
echo "with half as much work again: $(compare)"
"$kernelyard" show latest
