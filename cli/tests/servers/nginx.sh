#!/usr/bin/env bash
# Usage: nginx.sh FOLDER
# nginx with FOLDER/site.conf, on a free port of loopback in place of 443. Prints "ready URL".
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

port=$(free_ports)
sed --in-place "s/listen 443/listen 127.0.0.1:$port/" site.conf
cat >nginx.conf <<END
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
  access_log access.log;
$(printf '  %s_temp_path temporary;\n' client_body proxy fastcgi uwsgi scgi)
  include site.conf;
}
END
PATH=$PATH:/usr/sbin start nginx nginx -p "$folder" -c nginx.conf -e stderr
await bash -c "</dev/tcp/127.0.0.1/$port"
ready "https://127.0.0.1:$port"
