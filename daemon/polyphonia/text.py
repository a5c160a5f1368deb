"""AudioLDM 2's text side: prompts to T5 states, the language of audio, and the token mask.

It runs once for each prompt, in float32 on the CPU: T5 overflows in half precision, and the GPU's memory is spared.
"""

from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from diffusers import AudioLDM2ProjectionModel
from torch import Tensor
from transformers import AutoTokenizer, ClapModel, GPT2Model, T5EncoderModel

from nexttake.daemon.polyphonia.attention import Conditioning
from nexttake.daemon.polyphonia.loading import component
from nexttake.daemon.polyphonia.prompts import Prompts

LOA_LENGTH = 8


class Encoded(NamedTuple):
    source: Conditioning
    target: Conditioning
    token_mask: Tensor  # Eq. 12


class TextEncoders:
    def __init__(self, folder: Path) -> None:
        self._clap_tokens: Any = AutoTokenizer.from_pretrained(folder / "tokenizer", local_files_only=True)
        self._t5_tokens: Any = AutoTokenizer.from_pretrained(folder / "tokenizer_2", local_files_only=True)
        self._clap, self._t5 = (
            component(ClapModel, folder / "text_encoder"),
            component(T5EncoderModel, folder / "text_encoder_2"),
        )
        self._projection = component(AudioLDM2ProjectionModel, folder / "projection_model")
        self._gpt = component(GPT2Model, folder / "language_model")
        self._conditioning = lru_cache(32)(self.conditioning)  # for the empty prompts

    def encode(self, prompts: Prompts) -> Encoded:
        target = self.conditioning(prompts.target)
        # The negative prompt's padding is masked, but it shifts GPT-2's positions, and so changes the result.
        negative = self._conditioning("", target.text.shape[1])
        rows = Conditioning(*map(torch.cat, zip(negative, target, strict=True)))
        return Encoded(self._conditioning(prompts.source), rows, self.token_mask(prompts.target, prompts.phrase))

    def token_mask(self, text: str, phrase: tuple[int, int]) -> Tensor:
        tokens = self._t5_tokens(text, return_offsets_mapping=True)
        # T5 gives a lone word-start mark the offsets of the word after it.
        marks = [token == "▁" for token in tokens.tokens()]
        inside = [start < phrase[1] and stop > phrase[0] for start, stop in tokens.offset_mapping]
        return (torch.tensor(inside) & ~torch.tensor(marks)).float()

    def conditioning(self, text: str, length: int | None = None) -> Conditioning:
        tokens = self._t5_tokens(
            text, padding="max_length" if length else False, max_length=length, return_tensors="pt"
        )
        states = self._t5(tokens.input_ids, tokens.attention_mask).last_hidden_state
        clap = self._clap.text_model(self._clap_tokens(text, truncation=True, return_tensors="pt").input_ids)
        summary = F.normalize(self._clap.text_projection(clap.pooler_output), dim=-1)[:, None]
        joined = self._projection(summary, states, torch.ones(1, 1, dtype=torch.long), tokens.attention_mask)
        sequence, mask = joined.hidden_states, joined.attention_mask
        for _ in range(LOA_LENGTH):
            latest = self._gpt(inputs_embeds=sequence, attention_mask=mask, use_cache=False).last_hidden_state[:, -1:]
            sequence, mask = torch.cat([sequence, latest], 1), F.pad(mask, (0, 1), value=1)
        return Conditioning(sequence[:, -LOA_LENGTH:], states, tokens.attention_mask)
