#!/usr/bin/env bash
# Usage: scripts/test-python.sh PYTHON [PYTEST OPTIONS]
# Imitates JetPack 6 (python3.10) or 7 (python3.12) on this machine: starts from its numpy, checks what pip would
# install under a tegra kernel, and runs the runtime's tests on numpy 1 and OpenCV 4.8.
python=${1:?give the Python to test on, such as python3.10}
source "$(dirname "$0")/common.sh"

"$python" -m venv "$work/venv"
source "$work/venv/bin/activate"
pip install --quiet 'pip>=23' 'numpy==1.21.5; python_version == "3.10"' 'numpy==1.26.4; python_version > "3.10"'
pip wheel --quiet --no-deps --wheel-dir "$work" "$work/source"
wheel=$(echo "$work"/edgeface-*.whl)
python "$root/scripts/resolve_as_jetson.py" "$JETSON_KERNEL" "$wheel[tensorrt]" "$work/requirements.txt"

# All that the resolve chose, but for pycuda, which needs a GPU.
grep -v -e ^pycuda= -e ^edgeface= "$work/requirements.txt" >"$work/chosen.txt"
pip install --quiet --no-compile -r "$work/chosen.txt" "numpy<2" "opencv-python==$JETPACK_OPENCV" \
    pytest matplotlib scipy pyyaml charset-normalizer
pip install --quiet --no-deps "$wheel"
cd "$work/source/tests"
edgeface doctor
pytest --quiet "${ARITHMETIC_TESTS[@]}" "${OTHER_TESTS[@]}" "${@:2}"
