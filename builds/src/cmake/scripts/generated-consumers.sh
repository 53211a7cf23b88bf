#!/bin/sh
# Usage: generated-consumers.sh FOLDER OPTION...
# Builds and runs each generated project in FOLDER, in a subfolder of the current folder.
projects=$1
shift

# Compiles each header that may include a file which was not installed. Other errors do not count,
# because a header need not be complete by itself, nor plain C++.
check_headers() {
  while read -r target name; do
    if cmake --build . --target "$target" 2>&1 </dev/null | grep -F -e "$name" |
      grep -E 'No such file|not found|cannot open'; then
      echo "error: the header $name was not installed, but an installed header includes it"
      return 1
    fi
  done <headers.txt
}

run_programs() {
  while read -r program target; do
    if ! "./$program" </dev/null; then
      echo "error: a program that links $target does not start"
      return 1
    fi
    echo "A program that links $target builds and starts."
  done <programs.txt
}

status=0
for project in "$projects"/*/; do
  [ -d "$project" ] || continue
  name=$(basename "$project")
  echo "[the consumer of $name]"
  (mkdir -- "$name" && cd -- "$name" && cmake "$@" "$project" && cmake --build . &&
    check_headers && run_programs) || status=1
done
if [ -s "$projects/errors.txt" ]; then
  cat "$projects/errors.txt"
  status=1
fi
exit $status
