#!/bin/sh
# Usage: launch COMPILER ARGUMENT...
# Compiles through ccache, and only in the mode that goes by the compiler's own list of the files
# that it has read. The other mode goes by the preprocessed text, which of a CUDA file is that of
# the device alone: an error in the host's code would pass.
[ -n "$KERNELYARD_CCACHE" ] || exec "$@"

case "${1##*/} $* " in
  nvcc\ *) ;;
  # clang's list lacks the headers that only the device's code includes, so here any header counts.
  hipcc\ * | *" -x hip "* | *" -xhip "* | *" -x cuda "* | *" --offload-arch"* | *" -fsycl"*)
    export CCACHE_NAMESPACE="$CCACHE_NAMESPACE-$KERNELYARD_HEADERS" ;;
esac

case " $* $NVCC_PREPEND_FLAGS $NVCC_APPEND_FLAGS " in
  # The first leaves some headers out of the list. The others make files that ccache does not keep.
  *-MMD* | *[\ -]-keep* | *[\ -]-save-temps*) exec "$@" ;;
  *" -MD "*) exec "$KERNELYARD_CCACHE" "$@" ;;
  *" -M"*) exec "$@" ;;
esac

# CMake before 3.20 asks for no list. Not every compiler can give one, so a failure is tried again without.
list=$(dirname "$0")/build/CMakeFiles/kernelyard-$$
"$KERNELYARD_CCACHE" "$@" -MD -MF "$list.d" 2>"$list.log" || exec "$@"
exec cat "$list.log" >&2
