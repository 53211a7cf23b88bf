#!/bin/sh
# Usage: survey.sh PLACES PROGRAM...
# Says what this OS has, a fact a line: where each PROGRAM is, which of the PLACES (patterns)
# exist, its CMake's version, and the macros that name its C++ compiler.
for place in $1; do
  [ -d "$place" ] && printf 'place\t%s\n' "$place"
done
shift
for program; do
  path=$(command -v "$program") &&
    printf 'program\t%s\t%s\t%s\n' "$program" "$path" "$(readlink -f "$path")"
done
cmake --version 2>/dev/null
"${CXX:-c++}" -dM -E -x c++ /dev/null 2>/dev/null | grep -e __GNUC -e __clang_
exit 0
