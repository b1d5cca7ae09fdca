"""What a network takes for targets in photos that have none, such as a dog's face, so that training can dwell on it."""

from __future__ import annotations

import torch
from tqdm import tqdm

from ..arrays import Floats
from ..spec import ModelSpec
from .store import Store
from .validation import detect

_MOST_PHOTOS = 5000
_LEAST_PHOTOS = 500  # for a rank; among fewer it might find no decoy, while another rank has them all
_SHARE_OF_THRESHOLD = 0.7  # near misses too: the false hits alone are few enough to be learnt by heart


def find_decoys(
    network: torch.nn.Module, spec: ModelSpec, store: Store, rank: int = 0, ranks: int = 1
) -> dict[int, Floats]:
    """The false hits in each training photo that has some, and no labels at all. Ranks divide a long search."""
    empty = [int(photo) for photo in store.training if not len(store.targets[photo])]
    sample = empty[:: len(empty) // _MOST_PHOTOS + 1]
    parts = min(max(len(sample) // _LEAST_PHOTOS, 1), ranks)
    own = sample[rank % parts :: parts]
    searched = tqdm(own, "seeking decoys", leave=False, unit="photo", disable=rank > 0 or None)
    floor = _SHARE_OF_THRESHOLD * spec.threshold
    return {photo: found for photo in searched if len(found := detect(network, spec, store.pixels(photo), floor))}
