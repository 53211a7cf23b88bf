#!/usr/bin/env bash
# Usage: benches/cell.sh KERNELYARD
# Times one cell's page and log in a run of 200 cells, and in a run of 2,000. Each cell has 200 tests.
set -euo pipefail
kernelyard=$(realpath "$1")
scratch=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"; rm -rf "$scratch"' EXIT
export KERNELYARD_HOME=$scratch/home
unset KERNELYARD_COORDINATOR KERNELYARD_DATABASE
mkdir "$scratch/project"
cd "$scratch/project"

echo "<testsuite>$(printf '<testcase name="test-%s"/>' {1..200})</testsuite>" >report.xml
sizes=(200 2000)
for cells in "${sizes[@]}"; do
  cat >kernelyard.toml <<END
discover.command = []
compile.command = ["true"]
test = [{ command = ["cat", "\${source}/report.xml"], format = "junit" }]
axes = { vendor = "cpu", a = [$(seq -s, 40)], b = [$(seq -s, $((cells / 40)))] }
END
  "$kernelyard" run >/dev/null 2>&1
done

"$kernelyard" serve --listen 127.0.0.1:0 >"$scratch/address" 2>"$scratch/log" &
server=$!
until url=$(grep -m 1 -o 'http.*' "$scratch/address"); do sleep 0.1; done

median_ms() {
  for _ in {1..11}; do
    curl --silent --fail --noproxy '*' --output /dev/null --write-out '%{time_total}\n' "$url$1"
  done | sort -n | awk 'NR == 6 { printf "%.0f ms", $1 * 1000 }'
}
for run in 1 2; do
  cell=$(curl --silent --fail --noproxy '*' "$url/runs/$run" | grep -o "/runs/$run/cells/[a-z0-9]*" | sed -n 1p)
  echo "${sizes[run - 1]} cells: the page takes $(median_ms "$cell"), and the log $(median_ms "$cell/log")"
done
