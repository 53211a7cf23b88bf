#!/bin/sh
# Usage: unbuildable.sh ARCH...
# Prints each ARCH that the nvcc or the hipcc on PATH refuses. A compiler that is absent, or that
# cannot answer, refuses nothing.
for arch; do
  case $arch in
    sm_*)
      known=$("${CUDACXX:-nvcc}" --list-gpu-code 2>/dev/null) || continue
      echo "$known" | grep -q '^sm_' && ! echo "$known" | grep -qx "$arch" && echo "$arch"
      ;;
    *)
      hipcc "--offload-arch=$arch" '-###' -c -x hip /dev/null 2>&1 |
        grep -qE 'invalid target ID|unsupported HIP gpu architecture|device library for gfx' && echo "$arch"
      ;;
  esac
done
exit 0
