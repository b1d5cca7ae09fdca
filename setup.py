"""The Cython kernels and the package map; everything else is in pyproject.toml."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup

kernels = [
    # Fused multiply-adds would make overlaps, and so the kept boxes, differ between x86 and Arm.
    Extension(
        f"edgeface._kernels.{path.stem}",
        [str(path)],
        language="c++",
        extra_compile_args=["-O3", "-g0", "-ffp-contract=off"],
    )
    for path in sorted(Path("csrc").glob("*.pyx"))
]
directives = {"language_level": 3, "boundscheck": False, "wraparound": False, "cdivision": True}

setup(
    packages=[*find_packages(include=["edgeface*"]), "edgeface.converters"],
    package_dir={"edgeface": "edgeface", "edgeface.converters": "converters"},
    package_data={"edgeface": ["py.typed", "_kernels/*.pyi", "models/*", "backends/tensorrt/*.ptx"]},
    include_package_data=False,
    ext_modules=cythonize(kernels, build_dir="build/cython", compiler_directives=directives),
)
