#!/bin/bash
# Usage: activate.sh PREFIX MODULE...
# Activates a conda PREFIX (unless it is empty), loads the MODULEs, and prints the environment.
# shellcheck source=/dev/null
exec 3>&1 1>&2
prefix=$1
shift
modules=("$@")
set --

if [ -n "$prefix" ]; then
  for script in "$prefix"/etc/conda/activate.d/*.sh; do
    [ -r "$script" ] && . "$script"
  done
fi

if [ ${#modules[@]} -gt 0 ]; then
  for start in "$MODULESHOME/init/bash" /etc/profile.d/{modules,lmod}.sh; do
    [ -r "$start" ] && . "$start" && break
  done
  if ! type module >/dev/null 2>&1; then
    echo "there is no \`module\` command: install Lmod or Environment Modules"
    exit 1
  fi
  module load "${modules[@]}" || exit
fi
env -0 >&3
