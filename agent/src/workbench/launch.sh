#!/bin/sh
# Usage: launch COMPILER ARGUMENT...
# Compiles through ccache, and only in the mode that goes by the compiler's own list of the files
# that it has read. The other mode goes by the preprocessed text, which of a CUDA file is that of
# the device alone: an error in the host's code would pass.
[ -n "$KERNELYARD_CCACHE" ] || exec "$@"
ccache=$KERNELYARD_CCACHE
# A launcher that this one starts must not wait for the lock or the token that this one holds.
unset KERNELYARD_CCACHE
# shellcheck source=/dev/null
. "$0.settings"
list=${0%/*}/build/CMakeFiles/kernelyard-$$

# Runs a command with a token from the node's pool of CPUs.
run() {
  if [ -p "$0.requests" ] && { command exec 7<>"$0.requests" 8<>"$0.grants"; } 2>/dev/null; then
    printf %s + >&7
    read -r _ <&8
    "$@" 7>&- 8>&- 9>&-
    set -- $?
    printf %s - >&7
    return "$1"
  fi
  "$@"
}

uncached() {
  run "$@"
  exit
}

# Runs ccache, after any other cell that is compiling the same file in the same way.
# Versions of CMake spell one command differently, so the options for the list of files are moved
# to the end, and nvcc's `-std` is moved behind the options that CMake adds.
cached() {
  compiler=${1##*/} previous='' standard='' target=object file=$list.d work=$CCACHE_NAMESPACE
  for argument; do
    shift
    case $previous in
      -X*=*) kind=$argument ;;
      -X* | --*-options | --options-file | -isystem | -MT | -MF) kind=after$previous ;;
      *) kind=$argument ;;
    esac
    previous=$argument
    case $kind in
      after-MT) target=$argument && continue ;;
      after-MF) file=$argument && continue ;;
      -MD | -MT | -MF) continue ;;
      -std=* | -I* | *-isystem* | *--options-file) ;;
      *) work="$work $argument" ;;
    esac
    case $compiler:$kind in
      nvcc:--generate-code=* | nvcc:-Xcompiler=-f*) set -- "$@" "$argument" && continue ;;
    esac
    set -- "$@" ${standard:+"$standard"}
    standard=''
    case $compiler:$kind in
      nvcc:-std=*) standard=$argument ;;
      nvcc:-isystem=*) set -- "$@" -isystem "${argument#*=}" ;;
      *) set -- "$@" "$argument" ;;
    esac
  done
  lock=$CCACHE_TEMPDIR/$(printf %s "$work" | cksum).lock
  # Without the lock, the file is merely compiled twice.
  [ -n "$CCACHE_DISABLE" ] || { command exec 9>"$lock" && flock -w 600 9; } 2>/dev/null
  run "$ccache" "$@" ${standard:+"$standard"} -MD -MT "$target" -MF "$file"
  set -- $?
  exec 9>&-
  return "$1"
}

flags=" $* $NVCC_PREPEND_FLAGS $NVCC_APPEND_FLAGS "
case $flags in
  # A compiler in the tree is the project's own wrapper, which may read any of the project's files.
  " ${0%/*}/"* | *-ccbin[\ =]"${0%/*}/"* | *--compiler-bindir[\ =]"${0%/*}/"*) uncached "$@" ;;
  # The first leaves some headers out of the list. The others make files that ccache does not keep.
  *-MMD* | *[\ -]-keep* | *[\ -]-save-temps*) uncached "$@" ;;
  # Code for this node's own CPU or GPU is of no use to another node.
  *=native* | *" native "* | *" -xHost "*) unset CCACHE_REMOTE_STORAGE ;;
esac
case "${1##*/} $* " in
  nvcc\ *) ;;
  # clang's list lacks the files that only the device's code includes, so it is asked for them.
  hipcc\ * | *" -x hip "* | *" -xhip "* | *" -x cuda "* | *" --offload-arch"* | *" -fsycl"*)
    : >"$list.headers"
    run env CC_PRINT_HEADERS=1 CC_PRINT_HEADERS_FILE="$list.headers" "$@" -E -o /dev/null >/dev/null 2>&1 ||
      uncached "$@"
    [ -s "$list.headers" ] || uncached "$@"
    sums=$(sort -u "$list.headers" | xargs -d '\n' sha256sum --) || uncached "$@"
    CCACHE_NAMESPACE=$CCACHE_NAMESPACE-$(printf %s "$sums" | sha256sum | cut -c -32)
    ;;
esac
case $flags in
  *" -MD -MT "*" -MF "*) cached "$@" ;;
  *" -MD "*) run "$ccache" "$@" ;;
  *" -M"*) run "$@" ;;
  *)
    # CMake before 3.20 asks for no list. Not every compiler can give one, so a failure is tried again without.
    cached "$@" 2>"$list.log" || uncached "$@"
    [ ! -s "$list.log" ] || cat "$list.log" >&2
    ;;
esac
