#!/bin/sh
# Lists this OS's packages as name=version=kind, if it has dpkg or rpm.
dpkg-query --show --showformat '${Package}=${Version}=deb\n' 2>/dev/null ||
  rpm --query --all --queryformat '%{NAME}=%{VERSION}-%{RELEASE}=rpm\n' 2>/dev/null
exit 0
