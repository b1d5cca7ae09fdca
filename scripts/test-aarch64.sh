#!/usr/bin/env bash
# Usage: scripts/test-aarch64.sh PYTHON [PYTEST OPTIONS]
# Cross-builds dist/edgeface-*-linux_aarch64.whl for PYTHON's version (3.10 for JetPack 6, 3.12 for JetPack 7). Then,
# under qemu-user with a tegra kernel's name, installs it by way of a wheelhouse and runs the runtime's tests.
# Needs micromamba, and Debian's or Ubuntu's g++-aarch64-linux-gnu and qemu-user. It does not need root.
python=${1:?give a Python of the version that the board has, such as python3.10}
source "$(dirname "$0")/common.sh"
for tool in micromamba aarch64-linux-gnu-g++ qemu-aarch64; do
    command -v $tool >/dev/null || { echo "$tool is missing; see the top of $0" >&2; exit 1; }
done

version=$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
arm=$work/arm
micromamba create --quiet --yes --no-pyc --prefix "$arm" --channel conda-forge --platform linux-aarch64 "python=$version" pip
# Python takes this file for itself, so the processes that tests start are emulated too, with no binfmt_misc.
cat >"$arm/bin/emulated" <<SCRIPT
#!/bin/sh
exec qemu-aarch64 -cpu cortex-a76 -r $JETSON_KERNEL -L /usr/aarch64-linux-gnu -0 "\$0" "$arm/bin/python$version" "\$@"
SCRIPT
chmod +x "$arm/bin/emulated"

# This machine's Python builds, from the Arm one's description of itself.
"$python" -m venv "$work/venv"
"$work/venv/bin/pip" install --quiet --upgrade setuptools Cython build
mkdir "$work/description"
cp "$arm/lib/python$version/_sysconfigdata__linux_aarch64-linux-gnu.py" "$work/description"
PYTHONPATH=$work/description _PYTHON_SYSCONFIGDATA_NAME=_sysconfigdata__linux_aarch64-linux-gnu \
    _PYTHON_HOST_PLATFORM=linux-aarch64 CPPFLAGS="-I$arm/include/python$version" \
    CC=aarch64-linux-gnu-gcc CXX=aarch64-linux-gnu-g++ \
    LDSHARED="aarch64-linux-gnu-gcc -shared" LDCXXSHARED="aarch64-linux-gnu-g++ -shared" \
    "$work/venv/bin/python" -m build --wheel --no-isolation --outdir "$work/wheel" "$work/source" >"$work/build.log" 2>&1 ||
    { cat "$work/build.log"; exit 1; }
wheel=$(echo "$work"/wheel/*.whl)
install -D -m 644 -t "$root/dist" "$wheel"
echo "built dist/$(basename "$wheel")"

pip=("$arm/bin/emulated" -m pip --quiet) extras=("opencv-python-headless==$JETPACK_OPENCV" pytest)
"${pip[@]}" wheel --only-binary :all: --wheel-dir "$work/wheelhouse" "$wheel" "${extras[@]}"
"${pip[@]}" install --no-compile --no-index --find-links "$work/wheelhouse" edgeface "${extras[@]}"
cd "$work/source/tests"
"$arm/bin/emulated" -m edgeface doctor
"$arm/bin/emulated" -m pytest --quiet "${ARITHMETIC_TESTS[@]}" "${@:2}"
