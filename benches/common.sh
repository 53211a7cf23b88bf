# shellcheck shell=bash
# What the benchmarks of build speed share: a scratch folder, a small CUDA library, and timing.
set -euo pipefail
cmakes=(3.18.4 3.22.6 3.28.4 4.5.1) toolkits=(cuda-12.9 cuda-13.2)

# /tmp may be in memory, where files cost less than on a node's disk.
scratch=$(mktemp -d -p /var/tmp)
trap 'jobs -p | xargs -r kill; wait; rm -rf "$scratch"' EXIT
export KERNELYARD_HOME=$scratch/home KERNELYARD_CACHE=${KERNELYARD_CACHE:-$scratch/cache}
unset KERNELYARD_COORDINATOR

rounds() { seq "${ROUNDS:-3}"; }

# Prints the seconds that a command takes. Its output is shown only if it fails.
seconds() {
  local start=$EPOCHREALTIME
  "$@" >"$scratch/output" 2>&1 || { cat "$scratch/output" >&2 && echo "failed: $*" >&2 && exit 1; }
  jq -n "$EPOCHREALTIME - $start"
}

# Prints the median of the numbers in a file.
median() { jq -s 'sort | .[length / 2 | floor]' "$1"; }

# Usage: compare FUNCTION KERNELYARD [OLDER_KERNELYARD]
# Calls the function with each binary and a file for its times, and prints the medians and their ratio.
compare() {
  "$1" "$2" "$scratch/new"
  printf '%s: %.2f s\n' "$2" "$(median "$scratch/new")"
  [ $# -gt 2 ] || return 0
  "$1" "$3" "$scratch/old"
  printf '%s: %.2f s, or %.2f times as long\n' "$3" "$(median "$scratch/old")" \
    "$(jq -n "$(median "$scratch/old") / $(median "$scratch/new")")"
}

# Usage: start_coordinator KERNELYARD HOME
# Starts a coordinator on loopback, and points later commands at it.
start_coordinator() {
  unset KERNELYARD_COORDINATOR
  export KERNELYARD_HOME=$2 KERNELYARD_TOKEN KERNELYARD_COORDINATOR
  seconds "$1" cache fill >/dev/null
  KERNELYARD_TOKEN=$("$1" token create --role admin)
  "$1" serve --listen 127.0.0.1:0 >"$2.address" 2>"$2.log" &
  until grep -qs http "$2.address"; do sleep 0.1; done
  KERNELYARD_COORDINATOR=$(grep -o -m 1 'http.*' "$2.address")
}

# Usage: wait_for_agents KERNELYARD COUNT
wait_for_agents() {
  until [ "$("$1" fleet --json | jq '[.nodes[] | select(.state == "idle")] | length')" = "$2" ]; do sleep 0.2; done
}

# Writes a library of six CUDA files and six C++ files, with eight cells, to the current folder.
write_library() {
  cat >kernelyard.toml <<EOF
name = "benchmark"
discover.options = ["-DCMAKE_BUILD_TYPE=Release"]
[axes]
cmake = [$(printf '"%s", ' "${cmakes[@]}")]
toolkit = [$(printf '"%s", ' "${toolkits[@]}")]
arch = ["sm_80"]
EOF
  cat >CMakeLists.txt <<'EOF'
cmake_minimum_required(VERSION 3.18)
project(library CXX CUDA)
file(GLOB sources *.cu *.cpp)
add_library(library SHARED ${sources})
EOF
  for n in {1..6}; do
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
}
