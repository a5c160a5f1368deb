"""The plain reference for edits: Polyphonia's Algorithm 1 as written, on diffusers' UNet, with stored logits."""

from typing import Any

import torch
from torch import Tensor

from nexttake.daemon.polyphonia.attention import Conditioning, Guide
from nexttake.daemon.polyphonia.sampler import SCHEDULES, Method, Step, moved


class _Calibrated:
    """The attention of one layer. Inversion pushes its logits, and the edit pops them."""

    def __init__(self, editor: "Literal", to_text: bool) -> None:
        self._editor, self._to_text, self._logits = editor, to_text, list[Tensor]()

    def __call__(
        self, attn: Any, hidden_states: Tensor, encoder_hidden_states: Any = None, attention_mask: Any = None
    ) -> Any:
        context = hidden_states if encoder_hidden_states is None else encoder_hidden_states
        q, k, v = (
            x.unflatten(-1, (attn.heads, -1)).transpose(1, 2)
            for x in (attn.to_q(hidden_states), attn.to_k(context), attn.to_v(context))
        )
        logits, guide, queries = (q * attn.scale) @ k.mT, self._editor.guide, q.shape[2]
        if self._to_text:
            logits = logits + attention_mask[:, None]
            if guide:
                logits = logits + self._editor.strength * guide.biases[queries].to(logits)
        elif guide:
            logits = torch.lerp(self._logits.pop(), logits, guide.gates[queries].to(logits))
        else:
            self._logits.append(logits)
        return attn.to_out[0]((logits.softmax(-1) @ v).transpose(1, 2).flatten(2))


class Literal:
    def __init__(self, unet: Any, method: Method) -> None:
        self._unet, self._method, self.strength = unet, method, 0.0
        self.guide: Guide | None = None
        for name, module in unet.named_modules():
            if name.endswith(("attn1", "attn2")) and name.partition("_")[0] in method.blocks:
                index = int(name.partition("attentions.")[2].partition(".")[0])
                module.set_processor(_Calibrated(self, index % 3 == 2 and name.endswith("attn2")))

    def edit(self, z: Tensor, steps: list[Step], source: Conditioning, target: Conditioning, guide: Guide) -> Tensor:
        self.guide = None
        for step in steps:
            z = moved(z, self._noise(z, step, source), step.clean, step.noisy)
        self.guide = guide
        for done, step in zip(torch.linspace(0, 1, len(steps)).tolist(), reversed(steps), strict=True):
            self.strength = self._method.strength * SCHEDULES[self._method.schedule](done)
            negative, positive = self._noise(torch.cat([z, z]), step, target).chunk(2)
            z = moved(z, negative + self._method.guidance * (positive - negative), step.noisy, step.clean)
        return z

    def _noise(self, z: Tensor, step: Step, conditioning: Conditioning) -> Tensor:
        z, loa, text, mask = (x.to(self._unet.device, self._unet.dtype) for x in (z, *conditioning))
        out = self._unet(z, step.timestep, loa, encoder_hidden_states_1=text, encoder_attention_mask_1=mask)
        noise: Tensor = out.sample
        return noise.float()
