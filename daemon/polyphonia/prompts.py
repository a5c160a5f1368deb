"""From a stem and a target to the model's prompts."""

import re
from difflib import get_close_matches
from typing import NamedTuple

from nexttake.bridge.errors import NexttakeError

WORDS = {
    "all": ("all",),
    "drums": ("drums", "drum", "percussion", "kit"),
    "vocals": ("vocals", "vocal", "voice", "voices", "vox", "singer", "singing", "choir"),
    "bass": ("bass",),
    "other": ("other", "others", "brass", "bassoon", "viola", "viol", "horns"),  # those that resemble another stem
}


class Prompts(NamedTuple):
    source: str  # for inversion
    target: str
    phrase: tuple[int, int]  # the characters of `target` that name the new instrument


def separated_stem(name: str) -> str:
    """Which of the separator's stems holds the instrument. By the paper's hybrid rule, any but these is `other`."""
    words = re.findall(r"\w+", name.casefold())
    for stem, known in WORDS.items():
        if set(words) & set(known) and (stem != "all" or len(words) == 1):
            return stem
    if close := get_close_matches(name.casefold(), ["vocals", "drums", "bass", "all"], 1, 0.75):
        raise NexttakeError(f"There is no stem {name!r}; did you mean {close[0]}?")
    return "other"


def build(target: str, alone: bool, prompt: str | None = None, source_prompt: str | None = None) -> Prompts:
    """`prompt` is free text that contains `target`. By default inversion has an empty prompt, as the authors' has."""
    target = " ".join(target.split())
    if prompt is None:
        opening = "A recording of "
        text = opening + target + (", played solo." if alone else " with accompaniment.")
        return Prompts(source_prompt or "", text, (len(opening), len(opening) + len(target)))
    text, phrase = " ".join(prompt.split()), re.escape(target)
    # Whole words first, so that "bass" is not found in "bassoon"; but some scripts have no spaces.
    match = re.search(rf"(?<!\w){phrase}(?!\w)", text, re.IGNORECASE) or re.search(phrase, text, re.IGNORECASE)
    if not match:
        raise NexttakeError(f"The prompt does not contain the target {target!r}; use the same words in both.")
    return Prompts(source_prompt or "", text, match.span())
