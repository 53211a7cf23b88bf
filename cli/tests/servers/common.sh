# shellcheck shell=bash
# What the scripts beside this one share. Each takes a folder for its state, prints a line that
# starts with "ready", and keeps its servers until it gets SIGTERM or its parent dies.
set -euo pipefail

mkdir -p "${1:?give a folder for the state}"
folder=$(realpath "$1")
cd "$folder"

declare -A servers=()
# The state is thrown away, so nothing needs an orderly end.
stop_signal=KILL

stop_all() {
  trap '' TERM INT HUP USR1
  kill -s "$stop_signal" "${servers[@]}" || true
  wait
} 2>/dev/null
trap stop_all EXIT
trap 'exit 0' TERM INT

fail() {
  echo "${0##*/}: $1" >&2
  tail --verbose --lines 20 "$folder"/*.log >&2 || true
  exit 1
}

# Usage: run COMMAND...
run() {
  "$@" </dev/null >>"$folder/setup.log" 2>&1 || fail "this failed: $*"
}

# Usage: start NAME COMMAND...
# The kernel ends the server if this script is killed outright.
start() {
  setpriv --pdeathsig "$stop_signal" "${@:2}" </dev/null >>"$folder/$1.log" 2>&1 &
  servers[$1]=$!
}

# Lets a moment pass, and exits if the parent or a server has gone. The parent is polled, since
# a parent-death signal would come as soon as the thread that spawned this script ends.
tick() {
  local stat parent name
  sleep 0.2
  read -r stat </proc/$$/stat
  read -r _ parent _ <<<"${stat##*) }"
  [ "$parent" = "$PPID" ] || exit 0
  for name in "${!servers[@]}"; do
    if ! kill -0 "${servers[$name]}" 2>/dev/null; then
      unset "servers[$name]"
      fail "$name has stopped"
    fi
  done
}

# Usage: await COMMAND...
await() {
  local deadline=$((SECONDS + 300))
  until timeout 20 "$@" </dev/null >"$folder/await.log" 2>&1; do
    ((SECONDS < deadline)) || fail "this still fails after five minutes: $*"
    tick
  done
}

# Prints the first of ten unused ports, below those that the kernel hands out. The search starts
# from the process id, so that scripts that have yet to bind theirs do not choose the same.
free_ports() {
  local attempt first taken
  taken=$(awk '{ sub(/.*:/, "", $2); print $2 }' /proc/net/tcp*)
  for attempt in {0..99}; do
    first=$((10000 + ($$ + attempt * 701) % 2200 * 10))
    # shellcheck disable=SC2046 # One argument a port.
    if ! grep -qxF "$(printf '%04X\n' $(seq "$first" $((first + 9))))" <<<"$taken"; then
      echo "$first"
      return
    fi
  done
  fail "no ports are free"
}

# Usage: ready DETAIL
ready() {
  echo "ready $1"
  while true; do tick; done
}
