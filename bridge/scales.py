"""Key names as musicians type them."""

import re

TONICS = {"c": 0, "d": 2, "e": 4, "f": 5, "g": 7, "a": 9, "b": 11}
ACCIDENTALS = {"": 0, "#": 1, "♯": 1, "sharp": 1, "b": -1, "♭": -1, "flat": -1}
MAJOR, MINOR = (0, 2, 4, 5, 7, 9, 11), (0, 2, 3, 5, 7, 8, 10)
NAME = re.compile(r"([a-g])[\s-]*(sharp|flat|[#♯b♭]|)[\s-]*(major|maj|minor|min|m|)", re.IGNORECASE)


def pitch_classes(name: str) -> frozenset[int]:
    """The scale of a key such as `E major`, `f# minor` or `Bbm`, with C as 0. Minor is the natural minor."""
    match = NAME.fullmatch(name.strip())
    if not match:
        raise ValueError("it should be a key such as 'E major' or 'F# minor'")
    letter, accidental, mode = match.groups()
    tonic = TONICS[letter.lower()] + ACCIDENTALS[accidental.lower()]
    minor = mode == "m" or mode.lower().startswith("min")
    return frozenset((tonic + step) % 12 for step in (MINOR if minor else MAJOR))
