#!/bin/sh
# Usage: own-consumer.sh SOURCE test|build OPTION...
# Builds one of the project's own consumers in the current folder.
set -e
source=$1 goal=$2
shift 2
mkdir consumer
cd consumer
cmake "$@" "$source"
cmake --build .
if [ -f CTestTestfile.cmake ] && [ "$goal" = test ]; then
  ctest --output-on-failure
elif [ -f CTestTestfile.cmake ]; then
  echo "[the consumer's tests were not run, since they may need a GPU; set its \`gpus\` to run them]"
fi
