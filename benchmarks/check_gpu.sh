#!/usr/bin/env bash
# Usage: benchmarks/check_gpu.sh [PEERS WIDER_VAL]
# Checks the GPU path on real hardware, going on past failures, and leaves a report in runs/gpu-check.
# Needs edgeface's venv active, with pytest and matplotlib. Given the rivals (see rivals.py), it races their engines too.
set -uo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
out=$root/runs/gpu-check
mkdir -p "$out" && date >"$out/report.txt" || exit
summary=() status=0

check() {
    if { printf '\n== %s\n' "$1" && "${@:2}"; } 2>&1 | tee -a "$out/report.txt"; then
        summary+=("passed  $1")
    else
        summary+=("FAILED  $1") status=1
    fi
}

bench=(edgeface bench --backend tensorrt)
check "The machine" edgeface doctor
check "An engine builds" edgeface build --precision fp16
if [ $status = 0 ]; then
    check "Engines against the CPU, and training" pytest -m gpu "$root/tests/test_gpu.py"
    check "Precisions" "${bench[@]}" --compare precision fp16 int8 fp32 --out "$out/precisions"
    check "Memory and resizing" "${bench[@]}" --compare frames 640x480 1920x1080 \
        --compare memory copy mapped --compare resize cpu gpu --out "$out/transfers"
    if [ $# -gt 0 ]; then
        check "The rivals' engines" python "$root/benchmarks/rivals.py" "$@" --parts gpu --out "$out"
    fi
fi
printf '%s\n' "" "== Summary" "${summary[@]}" | tee -a "$out/report.txt"
echo "The report is in $out"
exit $status
