#!/bin/sh
# Usage: look.sh PATH...
# For each PATH that exists, prints three fields, each ended by a NUL: the path; where its links
# lead; and what it says of versions, if it is a header or a file named `version`.
for path; do
  [ -e "$path" ] || continue
  printf '%s\000%s\000' "$path" "$(readlink -f -- "$path")"
  case $path in
    *.h | *.hpp) grep -iE '^ *# *(define|if).*(ver|major|minor|patch|gnuc)' -- "$path" ;;
    */version) head -n 1 -- "$path" ;;
  esac
  printf '\000'
done
exit 0
