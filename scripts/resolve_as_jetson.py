"""Has this environment's pip resolve a requirement under a Jetson's kernel, and fails if it would harm JetPack."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

_PIP = "import platform, runpy; platform.release = lambda: {!r}; runpy.run_module('pip', run_name='__main__')"


def resolve(kernel: str, requirement: str) -> dict[str, str]:
    """The version of each package that pip would install."""
    options = ["install", "--quiet", "--dry-run", "--report", "-", requirement]
    report = json.loads(subprocess.check_output([sys.executable, "-c", _PIP.format(kernel), *options]))
    if report["environment"]["platform_release"] != kernel:
        sys.exit("pip did not take the kernel's release for its markers")
    return {each["metadata"]["name"].lower(): each["metadata"]["version"] for each in report["install"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernel", help="as `uname -r` gives it")
    parser.add_argument("requirement")
    parser.add_argument("out", type=Path, help="a requirements file to write pip's choices to")
    options = parser.parse_args()
    chosen = resolve(options.kernel, options.requirement)
    pins = [f"{name}=={release}" for name, release in sorted(chosen.items())]
    print(f"On {options.kernel}, from numpy {version('numpy')}, pip would install: {' '.join(pins)}")
    if harmful := [pin for pin in pins if pin.startswith(("opencv", "tensorrt", "numpy==2"))]:
        sys.exit(f"{' '.join(harmful)} would shadow or break JetPack's own; check the markers in pyproject.toml")
    options.out.write_text("\n".join(pins) + "\n")


if __name__ == "__main__":
    main()
