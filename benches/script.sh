#!/usr/bin/env bash
# Usage: benches/script.sh KERNELYARD
# Sets kernelyard against a careful script, which uses xargs -P, keeps its build folders and shares one ccache.
# The script gets the same toolchains ready-made. Each time is the median of ROUNDS runs, 3 by default.
# Run it on a machine that is otherwise idle. It takes jq, and about five minutes on two cores.
kernelyard=$(realpath "$1")
# shellcheck source=benches/common.sh
. "$(dirname "$0")/common.sh"
cores=$(nproc)
mkdir "$scratch/library" "$scratch/times"
cd "$scratch/library" || exit
write_library

toolchains=$("$kernelyard" cache fill --json)
# Where a toolchain is, as a careful user would have it in an environment of their own.
root() { echo "$KERNELYARD_CACHE/toolchains/$(jq -r --arg title "$1" 'first(.toolchains[] | select(.title == $title) | .name)' <<<"$toolchains")/root"; }
cell() { printf '%s\0' "$(root "cmake-$1")" "$(root "$2")" "../builds/$1-$2"; }
for cmake in "${cmakes[@]}"; do
  for toolkit in "${toolkits[@]}"; do cell "$cmake" "$toolkit"; done
done >../all-cells
cell "${cmakes[-1]}" "${toolkits[-1]}" >../one-cell
cat >../cell.sh <<EOF
set -eu
export PATH=\$2/bin:\$3/bin:/usr/bin:/bin LD_LIBRARY_PATH=\$3/lib64 CCACHE_DIR=$scratch/builds/ccache
ccache=$(root ccache)/bin/ccache
[ -d "\$4" ] || cmake -S . -B "\$4" -DCMAKE_BUILD_TYPE=Release -DCMAKE_CUDA_ARCHITECTURES=80 \\
  -DCMAKE_CXX_COMPILER_LAUNCHER="\$ccache" -DCMAKE_CUDA_COMPILER_LAUNCHER="\$ccache"
cmake --build "\$4" -j "\$1"
EOF

script_for_all() { xargs -0 -n 3 -P "$cores" sh ../cell.sh 1 <../all-cells; }
script_for_one() { xargs -0 sh ../cell.sh "$cores" <../one-cell; }
run() { "$kernelyard" run --json "$@" >../run.json; }
# Prints how many files the last run compiled, and how many its cells asked for.
compiled() {
  for cell in $(jq -r '.cells[].id' ../run.json); do "$kernelyard" logs latest "$cell"; done |
    awk '/the compiler cache had/ { hits += $5; all += $7 } END { print all - hits, "of", all }'
}
# Usage: measure CASE SCRIPT OPTION...
measure() {
  seconds "$2" >>"../times/$1.script"
  seconds run "${@:3}" >>"../times/$1.kernelyard"
  compiled >"../times/$1.compiled"
}

for round in $(rounds); do
  rm -rf ../builds
  measure cold script_for_all --fresh
  seconds run >>../times/unchanged.kernelyard
  echo "int changed$round() { return 1; }" >>kernel1.cu
  measure edit script_for_all
  rm -rf ../builds
  measure one script_for_one --fresh --where "cmake=${cmakes[-1]}" --where "toolkit=${toolkits[-1]}"
done

cd ../times || exit
# Usage: row TITLE BASELINE CASE NOTE
row() {
  local theirs ours
  theirs=$(median "$2") ours=$(median "$3.kernelyard")
  printf '%-16s %8.2f s %8.2f s %7.2f  %s\n' "$1" "$theirs" "$ours" "$(jq -n "$theirs / $ours")" "$4"
}
# Each file must be compiled once for each toolkit.
printf '%-16s %10s %10s %7s  %s\n' "on $cores cores" script kernelyard ratio "files compiled"
row "from cold" cold.script cold "$(<cold.compiled); $((12 * ${#toolkits[@]})) are needed"
row "after one edit" edit.script edit "$(<edit.compiled); ${#toolkits[@]} are needed"
row "one cell alone" one.script one "$(<one.compiled)"
row "nothing changed" cold.kernelyard unchanged "against kernelyard from cold"
