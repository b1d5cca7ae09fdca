"""What a data set's class names mean to a face model."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from ..errors import DataError, OptionError, require_choice

FACE_MEANINGS = ("face", "bare", "masked")
MEANINGS = (*FACE_MEANINGS, "ignore", "person", "background")
"""A face of unknown mask state; one without a mask; one with; a region left out; a whole person; anything else."""

_USUAL = {
    **{meaning: meaning for meaning in MEANINGS},
    **dict.fromkeys(("nomask", "withoutmask", "unmasked", "facenomask"), "bare"),
    **dict.fromkeys(("mask", "withmask", "havemask", "facemask", "facewithmask", "maskedface"), "masked"),
    **dict.fromkeys(("maskwearedincorrect", "withincorrectmask", "incorrectmask"), "face"),
}


def parse_classes(text: str | None) -> dict[str, str]:
    """`name=meaning` pairs, separated by commas. The name `*` stands for every other."""
    pairs = [pair.rpartition("=") for pair in (text or "").split(",") if pair.strip()]
    if not all(name for name, _, _ in pairs):
        raise OptionError(f"classes are name=meaning pairs, such as 0=bare,1=masked; got {text!r}")
    return {name.strip(): meaning.strip() for name, _, meaning in pairs}


def resolve_classes(names: Iterable[str], mapping: Mapping[str, str], where: object) -> dict[str, str]:
    for meaning in mapping.values():
        require_choice("a class's meaning", meaning, MEANINGS)
    given = {_plain(name): meaning for name, meaning in mapping.items()}
    meanings = {name: given.get(_plain(name)) or _USUAL.get(_plain(name)) or given.get("*", "") for name in set(names)}
    if unknown := sorted(name for name, meaning in meanings.items() if not meaning):
        raise DataError(
            f"{where} has classes whose meaning is unknown: {', '.join(unknown[:20])}. Give each one of "
            f"{', '.join(MEANINGS)}, as in --classes '{unknown[0]}=face' or --classes '*=background'"
        )
    return meanings


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())
