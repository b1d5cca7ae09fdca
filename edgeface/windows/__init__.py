"""Running a window classifier: hand-made features of sliding windows, scored by a model file. See docs/dsaen.md."""

from .scanner import Scanner

__all__ = ["Scanner"]
