#!/usr/bin/env bash
# Usage: benches/delay.sh KERNELYARD
# How many runs after a step `perf changes` first reports it in most series.
# Each of 200 seeded series has 60 runs before its step, and 1 % of normal noise.
set -euo pipefail
kernelyard=$1

table() {
  awk -v percent="$1" -v after="$2" 'BEGIN {
    srand(1)
    print "series,run,value"
    for (run = 1; run <= 60 + after; run++)
      for (series = 1; series <= 200; series++) {
        noise = sqrt(-2 * log(1 - rand())) * cos(6.283185 * rand())
        print series "," run "," (run > 60 ? 100 + percent : 100) + noise
      }
  }'
}

for percent in 10 5 3; do
  for after in {1..30}; do
    # It exits with 1 when it finds a step.
    found=$({ table "$percent" "$after" | "$kernelyard" perf changes - --json || [ $? = 1 ]; } |
      jq '[.changes[] | select(.run >= 58) | .series] | unique | length')
    if [ "$found" -gt 100 ]; then break; fi
  done
  echo "a step of $percent %: in $found of 200 series after $after runs"
done
