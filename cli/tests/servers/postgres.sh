#!/usr/bin/env bash
# Usage: postgres.sh FOLDER
# PostgreSQL with fsync on, and a socket in FOLDER for its only address. Prints "ready URL".
# On SIGUSR1 it stops as in a crash, recovers, and prints that line again. SIGHUP would not do,
# since a script that starts under nohup cannot trap it.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

for programs in /usr/lib/postgresql/*/bin; do
  PATH=$PATH:$programs
done
# This is what `pg_ctl --mode immediate` sends. Unlike SIGKILL, it frees the shared memory.
stop_signal=QUIT
crash=false
trap 'crash=true' USR1

owner=()
if [ "$(id -u)" = 0 ]; then
  # PostgreSQL refuses to run as root, and another user may be unable to reach the folder.
  # In a user namespace, root goes by another number and keeps its files.
  owner=(unshare --map-user 65534 --map-group 65534)
fi

run "${owner[@]}" initdb --pgdata data --username kernelyard --auth trust --encoding UTF8 --no-locale --no-sync
while true; do
  start postgres "${owner[@]}" postgres -D data -p 5432 \
    -c listen_addresses= -c unix_socket_directories="$folder" -c fsync=on -c max_connections=400
  await pg_isready --host "$folder" --port 5432 --username kernelyard --dbname postgres
  echo "ready postgres://kernelyard@localhost:5432/postgres?host=$folder"
  until $crash; do tick; done
  crash=false
  run "${owner[@]}" pg_ctl stop --pgdata data --mode immediate --timeout 300
  wait "${servers[postgres]}" || true
done
