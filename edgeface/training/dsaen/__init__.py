"""Training DSAEN: hand-made features, stacked sparse autoencoders and a linear SVM. See docs/dsaen.md."""

from .stages import train

__all__ = ["train"]
