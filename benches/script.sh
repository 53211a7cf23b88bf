#!/usr/bin/env bash
# Usage: benches/script.sh KERNELYARD
# Sets kernelyard against a shell script with xargs -P, on 24 cells of a library of twenty files, half of them CUDA.
# The script gets the same toolchains ready-made, and builds each cell from clean, as a CI job does.
# Run it on a machine that is otherwise idle. It takes jq, and about twenty minutes on two cores.
set -euo pipefail
kernelyard=$(realpath "$1")
cmakes=(3.18.4 3.22.6 3.28.4 4.5.1) toolkits=(cuda-12.9 cuda-13.2) types=(Debug Release RelWithDebInfo)
cores=$(nproc)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export KERNELYARD_HOME=$scratch/home KERNELYARD_CACHE=${KERNELYARD_CACHE:-$scratch/cache}
unset KERNELYARD_COORDINATOR
mkdir "$scratch/library"
cd "$scratch/library"

list() { printf '"%s", ' "$@"; }
cat >kernelyard.toml <<EOF
name = "against-a-script"
discover.options = ["-DCMAKE_BUILD_TYPE=\${build_type}"]
[axes]
cmake = [$(list "${cmakes[@]}")]
toolkit = [$(list "${toolkits[@]}")]
build_type = [$(list "${types[@]}")]
arch = ["sm_80"]
EOF
cat >CMakeLists.txt <<'EOF'
cmake_minimum_required(VERSION 3.18)
project(library CXX CUDA)
file(GLOB sources *.cu *.cpp)
add_library(library SHARED ${sources})
EOF
for n in {1..10}; do
  cat >"kernel$n.cu" <<EOF
#include <cuda_runtime.h>
template <typename T> __global__ void sum$n(const T *in, T *out, int length) {
  __shared__ T part[256];
  int at = blockIdx.x * 256 + threadIdx.x;
  part[threadIdx.x] = at < length ? in[at] * $n : 0;
  for (int step = 128; step > 0; step /= 2) {
    __syncthreads();
    if (threadIdx.x < step) part[threadIdx.x] += part[threadIdx.x + step];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = part[0];
}
void launch$n(const float *in, float *out, int length) { sum$n<<<(length + 255) / 256, 256>>>(in, out, length); }
EOF
  cat >"host$n.cpp" <<EOF
#include <algorithm>
#include <map>
#include <string>
#include <vector>
std::map<std::string, float> medians$n(std::map<std::string, std::vector<float>> series) {
  std::map<std::string, float> medians;
  for (auto &entry : series) {
    std::sort(entry.second.begin(), entry.second.end());
    medians[entry.first + "$n"] = entry.second[entry.second.size() / 2];
  }
  return medians;
}
EOF
done

toolchains=$("$kernelyard" cache fill --json)
# Where a toolchain is, as a careful user would have it in an environment of their own.
root() { echo "$KERNELYARD_CACHE/toolchains/$(jq -r --arg title "$1" 'first(.toolchains[] | select(.title == $title) | .name)' <<<"$toolchains")/root"; }
for cmake in "${cmakes[@]}"; do
  for toolkit in "${toolkits[@]}"; do
    for type in "${types[@]}"; do
      printf '%s\0' "$(root "cmake-$cmake")" "$(root "$toolkit")" "$type"
    done
  done
done >../cells
cat >../cell.sh <<'EOF'
set -eu
export PATH=$1/bin:$2/bin:/usr/bin:/bin LD_LIBRARY_PATH=$2/lib64
build=$(mktemp -d -p ..)
cmake -S . -B "$build" -DCMAKE_BUILD_TYPE="$3" -DCMAKE_CUDA_ARCHITECTURES=80 >"$build.log" 2>&1
cmake --build "$build" >>"$build.log" 2>&1
rm -r "$build"
EOF

script() { xargs -0 -n 3 -P "$cores" sh ../cell.sh <../cells; }
run() { "$kernelyard" run --slots "$cores" --json "$@" >../run.json 2>../run.log; }
seconds() {
  local start=$EPOCHREALTIME
  "$@" >/dev/null || { echo "failed: $*" >&2 && exit 1; }
  jq -n "$EPOCHREALTIME - $start"
}
# Of the last run: its reused cells, its kernels, and the files that the compiler cache had.
counts() {
  local hits
  hits=$(for cell in $(jq -r '.cells[] | select(.checks[0].reused_from == null) | .id' ../run.json); do
    "$kernelyard" logs latest "$cell"
  done | awk '/the compiler cache had/ { hits += $5 } END { print hits + 0 }')
  jq -r --arg hits "$hits" '"\([.cells[].checks[0].reused_from | values] | length) cells reused, \($hits) files from the cache, \([.cells[].checks[1].kernels[]] | length) kernels"' ../run.json
}
median_ms() { for _ in {1..21}; do seconds "$@"; done | jq -s 'sort | .[10] * 1000 | round'; }

rows=()
row() {
  local took
  took=$(seconds run "${@:2}")
  rows+=("$took|$1|$(counts)")
}
before=$(seconds script)
row "nothing from an earlier run" --fresh
row "nothing changed"
echo 'int changed() { return 1; }' >>kernel1.cu
row "one file changed"
plan=$(median_ms "$kernelyard" plan)
sed -i '1i env.CCACHE_DISABLE = "1"' kernelyard.toml
row "nothing shared between cells either" --fresh
after=$(seconds script)

printf 'the script, on %d cores: %.1f s before, %.1f s after; the faster counts\n' "$cores" "$before" "$after"
for row in "${rows[@]}"; do
  IFS='|' read -r took what counted <<<"$row"
  printf '%-36s %7.2f s  %6.2f times as fast  %s\n' "$what" "$took" "$(jq -n "([$before, $after] | min) / $took")" "$counted"
done
echo "plan: $plan ms; --help: $(median_ms "$kernelyard" --help) ms"
