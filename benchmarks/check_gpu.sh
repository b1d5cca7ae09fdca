#!/usr/bin/env bash
# Checks the GPU path on real hardware. Given PEERS and WIDER (see rivals.py), it also runs the benchmark.
set -euo pipefail
root=$(dirname "$0")/..
python -m edgeface doctor
python -m pytest -m gpu "$root/tests/test_gpu.py"
if [ $# -gt 0 ]; then
    python "$root/benchmarks/rivals.py" "$@"
fi
