"""Compiled from csrc/. The kernels trust their arguments: their Python callers validate."""
