# Sourced by the scripts beside it. They test the last commit, as an installed wheel, in a folder that they remove.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/source"
git -C "$root" archive HEAD | tar -x -C "$work/source"
ln -s "$root/../shared" "$work/shared"
unset PYTHONPATH
export EDGEFACE_CACHE=$work/cache

JETSON_KERNEL=5.15.148-tegra
JETPACK_OPENCV="4.8.*" # PyPI's build of it stands in for the one that apt installs

# The runtime's tests: those whose outcome can depend on the processor, and the rest.
ARITHMETIC_TESTS=(test_{decode,detector,formats,graphs,nms,resize,tracking}.py)
OTHER_TESTS=(test_{bench,cli,engines,runner,streams}.py)
