#!/bin/sh
# Usage: stage-consumer.sh MODE [FOLDER]
# Leaves in the tree only what a user of the project would have. FOLDER is the consumer's source.
set -e
cd "$(dirname "$0")"
[ ! -d install ] || mv install moved-prefix
[ ! -d hidden-source ] || mv hidden-source source
[ -d hidden-build ] || mv build hidden-build
rm -rf build consumer
mkdir build
if [ -n "$2" ] && [ ! -d "source/$2" ]; then
  echo "error: the source has no folder $2, which the [[consumer]] names"
  exit 1
fi
if [ "$1" = package ]; then
  [ -z "$2" ] || cp -RL "source/$2" consumer
  mv source hidden-source
fi
