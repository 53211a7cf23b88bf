#!/bin/sh
# Usage: sanitize.sh NAME COMMAND...
# Runs one test under the compute-sanitizer tool KERNELYARD_SANITIZER, and keeps what that prints.
record=$(mktemp -d "$(dirname "$0")/sanitizer/XXXXXXXX") || exit
printf %s "$1" >"$record/name"
shift
{
  compute-sanitizer --tool "$KERNELYARD_SANITIZER" --target-processes all "$@"
  echo $? >"$record/status"
} 2>&1 | tee "$record/output"
grep -a '========= ' "$record/output" >"$record/log"
rm "$record/output"
# Of a test that makes no CUDA call, the sanitizer reports neither a finding nor the exit status.
if grep -q 'terminated before first instrumented API call' "$record/log"; then
  rm "$record/log"
  exec "$@"
fi
exit "$(cat "$record/status")"
