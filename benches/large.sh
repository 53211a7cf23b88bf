#!/usr/bin/env bash
# Usage: benches/large.sh KERNELYARD [OLDER_KERNELYARD]
# Times a run of eight trivial cells after one edit to a source of 50,000 files, and compares it with an older binary.
# Each time is the median of ROUNDS runs, 3 by default. It takes jq.
mapfile -t binaries < <(realpath "$@")
# shellcheck source=benches/common.sh
. "$(dirname "$0")/common.sh"
mkdir "$scratch/source"
cd "$scratch/source" || exit
for folder in {1..500}; do
  mkdir "$folder"
  for file in {1..100}; do echo "int f${folder}_$file();" >"$folder/$file.h"; done
done
cat >kernelyard.toml <<'EOF'
name = "large"
axes.n = [1, 2, 3, 4, 5, 6, 7, 8]
discover.command = []
compile.command = ["true", "${n}"]
EOF

# Usage: measure BINARY TIMES_FILE
measure() {
  export KERNELYARD_HOME=$2.home
  seconds "$1" run >/dev/null
  for round in $(rounds); do
    echo "int changed$round();" >>1/1.h
    seconds "$1" run >>"$2"
  done
}
compare measure "${binaries[@]}"
