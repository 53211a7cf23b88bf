#!/usr/bin/env bash
# Usage: record.sh KERNELYARD FOLDER
# Uses a released binary to store runs of every kind, a token and a schedule. FOLDER gets the home, a
# backup and the binary's own output. cli/tests/cli/released.rs opens these with today's code.
set -euo pipefail
kernelyard=$(realpath "$1")
mkdir "$2"
out=$(realpath "$2")
scratch=$(mktemp -d)
started=()
trap 'kill "${started[@]}" 2>/dev/null || true; wait; rm -rf "$scratch"' EXIT
unset "${!KERNELYARD_@}"
export KERNELYARD_HOME=$scratch/home KERNELYARD_CACHE=$scratch/cache CONDA_CHANNEL_ALIAS=file://$scratch/none
mkdir "$scratch/sample"
cd "$scratch/sample"

cat >kernelyard.toml <<'END'
name = "sample"
axes = { lib = [1, 2, 3], vendor = "cpu" }
exclude = [{ when = { lib = 3 }, reason = "it is too new" }]
discover.command = []
compile.command = ["sh", "${source}/build"]
test = [{ command = ["echo", "<testsuite><testcase name='sums' time='0.5'/></testsuite>"], format = "junit" }]
bench = [{ command = ["cat", "${source}/time"], format = "csv" }]
rule = [{ name = "no-lib", cause = "component-missing", patterns = "lib is missing", cure = { env = { CURED = "1" } } }]
plans.nightly = { on = ["push"], schedule = "0 2 1 1 *" }
END
commit() {
  git add .
  git -c user.name=sample -c user.email=sample@example.org commit --quiet --message "$1"
}
git init --quiet --initial-branch main
echo 'seq 3000' >build
echo sum,2,ms >'time'
commit first
git clone --quiet --bare . "$scratch/origin.git"

echo "projects.sample = { repository = 'file://$scratch/origin.git', poll = '1s' }" >../serve.toml
token=$("$kernelyard" token create --role admin --name first)
"$kernelyard" serve --listen 127.0.0.1:0 --config ../serve.toml >../address &
started+=($!)
until url=$(grep -m 1 -o 'http.*' ../address); do sleep 0.1; done
export KERNELYARD_COORDINATOR=$url KERNELYARD_TOKEN=$token
KERNELYARD_HOME=$scratch/agent "$kernelyard" agent --name node-1 &
started+=($!)

# Exit status 1 means that a cell has failed, which some are meant to.
ask() { "$kernelyard" "$@" >/dev/null || [ $? = 1 ]; }
until "$kernelyard" schedules fire sample nightly >/dev/null 2>&1; do sleep 0.2; done
ask show 1 --wait
# A push starts a run only once the coordinator has seen the branch before it.
sleep 3
touch README
commit pushed
git push --quiet "$scratch/origin.git" main
until "$kernelyard" show 2 --wait >/dev/null 2>&1; do sleep 0.2; done
# shellcheck disable=SC2016 # The build expands these.
echo '[ $MATRIX_LIB$CURED != 2 ] || { echo lib is missing; exit 1; }' >>build
echo sum,3,ms >'time'
commit second
ask run --cure
ask blame 3
ask bisect --axis commit --from HEAD~ --to HEAD --where lib=2
ask perf compare --base HEAD~ --where lib=1
ask gate --base HEAD~
ask table
for run in {1..7}; do
  "$kernelyard" show "$run" --json >"$out/run-$run.json" || [ $? = 1 ]
done

# These runs are left unfinished, for a later release to finish.
ask fleet drain node-1
ask run --cure --detach
ask blame 3 --detach
ask bisect --axis commit --from HEAD~ --to HEAD --where lib=2 --fresh --detach
ask perf compare --base HEAD~ --where lib=1 --detach
ask gate --base HEAD~ --fresh --detach
"$kernelyard" token list --json >"$out/tokens.json"
"$kernelyard" backup "$out/backup.tar.zst"

kill "${started[@]}"
wait
tar --create --gzip --owner 0 --group 0 --file "$out/home.tar.gz" --directory "$scratch" home
