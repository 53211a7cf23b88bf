#!/usr/bin/env bash
# Usage: pgbouncer.sh FOLDER
# pgbouncer with its default settings, before the server that postgres.sh runs in FOLDER/../postgres.
# Its only address is a socket in FOLDER. Prints "ready URL".
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

owner=()
if [ "$(id -u)" = 0 ]; then
  # It refuses to run as root, as PostgreSQL does.
  owner=(unshare --map-user 65534 --map-group 65534)
fi

echo '"kernelyard" ""' >users.txt
cat >pgbouncer.ini <<END
[databases]
postgres = host=$(realpath ../postgres) port=5432
[pgbouncer]
unix_socket_dir = $folder
listen_port = 6432
auth_type = trust
auth_file = users.txt
END
PATH=$PATH:/usr/sbin start pgbouncer "${owner[@]}" pgbouncer pgbouncer.ini
await test -S .s.PGSQL.6432
ready "postgres://kernelyard@:6432/postgres?host=$folder"
