#!/bin/sh
# Compiles resize.cu to the PTX that the package ships, or to the file named.
set -eu
here=$(dirname "$0")
ptx=$(nvcc --ptx --gpu-architecture=compute_75 "$here/resize.cu" -o /dev/stdout)
# nvcc marks PTX with its own version, which older drivers refuse. 7.0 is CUDA 11's; a test has ptxas check the claim.
printf '%s\n' "$ptx" | sed 's/^\.version .*/.version 7.0/' > "${1:-$here/../edgeface/backends/tensorrt/resize.ptx}"
