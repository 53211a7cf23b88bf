#!/usr/bin/env bash
# Usage: [JOBS=200] [CELLS=5000] benches/buildbot.sh KERNELYARD
# Compares the jobs a second of Buildbot and of kernelyard, each on SQLite and eight slots, with jobs
# that run `true` unsandboxed. Buildbot gets JOBS, and kernelyard CELLS, a multiple of 10.
# Buildbot does not confine its jobs, so kernelyard does so only with KERNELYARD_UNCONFINED=0.
# It takes Python with venv, jq and a machine that is otherwise idle.
set -euo pipefail
kernelyard=$(realpath "$1")
config=$(realpath "$(dirname "$0")/buildbot/master.py")
version=4.3.0
export JOBS=${JOBS:-200} KERNELYARD_UNCONFINED=${KERNELYARD_UNCONFINED:-1}
cells=${CELLS:-5000}

scratch=$(mktemp -d)
started=()
trap 'kill "${started[@]}" 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT
mkdir "$scratch/master" "$scratch/project"

# Usage: fail MESSAGE LOG
fail() {
  tail -n 40 "$2" >&2
  echo "$1" >&2
  exit 1
}

python3 -m venv "$scratch/venv"
PATH=$scratch/venv/bin:$PATH
pip install --quiet "buildbot==$version" "buildbot-worker==$version"
# Or else writing it out would slow the commits.
sync
cd "$scratch/master"
buildbot create-master --quiet --config "$config" .
timeout --foreground 600 twistd -noy buildbot.tac >log 2>&1 || true
[ -s seconds ] || fail "Buildbot did not pass all of its jobs." twistd.log

cd "$scratch/project"
cat >kernelyard.toml <<END
name = "bench"
discover.command = []
compile.command = ["true"]
[axes]
a = [$(seq -s, 10)]
b = [$(seq -s, $((cells / 10)))]
END
export KERNELYARD_HOME=$scratch/home
unset KERNELYARD_COORDINATOR KERNELYARD_DATABASE
KERNELYARD_TOKEN=$("$kernelyard" token create --role admin)
export KERNELYARD_TOKEN
"$kernelyard" serve --listen 127.0.0.1:0 >../address 2>>../log &
started+=($!)
until KERNELYARD_COORDINATOR=$(grep -so -m 1 'http.*' ../address); do
  kill -0 $! || fail "The coordinator did not start." ../log
  sleep 0.1
done
export KERNELYARD_COORDINATOR
"$kernelyard" agent --slots 8 2>>../log &
started+=($!)
until [[ $("$kernelyard" fleet) == *idle* ]]; do
  kill -0 $! || fail "The agent did not start." ../log
  sleep 0.1
done

# By the wall clock, so the submission and the last wait between polls count against kernelyard.
start=$(date +%s.%N)
"$kernelyard" run --detach >/dev/null
until run=$("$kernelyard" runs --json) && [[ $run == *'"ended_at": "'* ]]; do
  for id in "${started[@]}"; do kill -0 "$id" || fail "The fleet has died." ../log; done
  sleep 0.25
done
end=$(date +%s.%N)
jq --exit-status ".[0].tally == { passed: $cells }" <<<"$run" >/dev/null ||
  fail "kernelyard did not pass $cells cells: $run" ../log

seq "$cells" | xargs --max-procs 8 --max-args 1 true
bare=$(date +%s.%N)

awk -v version="$version" -v jobs="$JOBS" -v cells="$cells" -v start="$start" -v end="$end" -v bare="$bare" '{
  theirs = jobs / $1; ours = cells / (end - start)
  printf "Buildbot %s: %.1f jobs a second (%d in %.1f s)\n", version, theirs, jobs, $1
  printf "kernelyard: %.1f jobs a second (%d in %.1f s)\n", ours, cells, end - start
  printf "ratio: %.1f\n", ours / theirs
  printf "xargs, which only starts the processes: %.1f a second\n", cells / (bare - end)
}' "$scratch/master/seconds"
