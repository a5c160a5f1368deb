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
        self._source = lru_cache(1)(self.conditioning)  # nearly always the empty prompt

    def encode(self, prompts: Prompts) -> Encoded:
        rows = self.conditioning("", prompts.target)
        return Encoded(self._source(prompts.source), rows, self.token_mask(prompts.target, prompts.phrase))

    def token_mask(self, text: str, phrase: tuple[int, int]) -> Tensor:
        tokens = self._t5_tokens(text, return_offsets_mapping=True)
        # T5 gives a lone word-start mark the offsets of the word after it.
        marks = [token == "▁" for token in tokens.tokens()]
        inside = [start < phrase[1] and stop > phrase[0] for start, stop in tokens.offset_mapping]
        return (torch.tensor(inside) & ~torch.tensor(marks)).float()

    def conditioning(self, *texts: str) -> Conditioning:
        """A row for each. A shorter one's padding is masked, but it shifts GPT-2's positions, as the authors' does."""
        tokens = self._t5_tokens(list(texts), padding=True, return_tensors="pt")
        states = self._t5(tokens.input_ids, tokens.attention_mask).last_hidden_state
        clap = self._clap.text_model(
            **self._clap_tokens(list(texts), padding=True, truncation=True, return_tensors="pt")
        )
        summary = F.normalize(self._clap.text_projection(clap.pooler_output), dim=-1)[:, None]
        joined = self._projection(summary, states, torch.ones(len(texts), 1, dtype=torch.long), tokens.attention_mask)
        sequence, mask, past = [joined.hidden_states], joined.attention_mask, None
        for _ in range(LOA_LENGTH):
            # The cache goes by position, since transformers is renaming it.
            hidden, past = self._gpt(None, past, inputs_embeds=sequence[-1], attention_mask=mask, use_cache=True)[:2]
            sequence.append(hidden[:, -1:])
            mask = F.pad(mask, (0, 1), value=1)
        return Conditioning(torch.cat(sequence[1:], 1), states, tokens.attention_mask)
