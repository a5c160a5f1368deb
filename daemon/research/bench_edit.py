"""`nexttake bench`: the edit loop beside its literal form, on a real-size UNet with random weights, in one run."""

import copy
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from diffusers import AudioLDM2UNet2DConditionModel, DDIMScheduler
from torch import Tensor, nn

from nexttake.bridge.settings import Settings
from nexttake.daemon.polyphonia import priors
from nexttake.daemon.polyphonia.attention import Conditioning, Guide
from nexttake.daemon.polyphonia.layers import fastest_dtype
from nexttake.daemon.polyphonia.sampler import Method, Sampler, Step, ddim_steps
from nexttake.daemon.polyphonia.unet import UNet
from nexttake.daemon.research.literal import Literal
from nexttake.daemon.research.rig import ratio, spread, timed
from nexttake.daemon.workers.devices import chosen

FRAMES, TOKENS, CPU_STEPS, GPU_STEPS = 1024, 24, 3, 20
SCHEDULE = {"beta_start": 0.0015, "beta_end": 0.0195, "beta_schedule": "scaled_linear", "steps_offset": 1}
UNET: dict[str, Any] = {
    "in_channels": 8,
    "out_channels": 8,
    "block_out_channels": [128, 256, 384, 640],
    "down_block_types": ["DownBlock2D", *["CrossAttnDownBlock2D"] * 3],
    "up_block_types": [*["CrossAttnUpBlock2D"] * 3, "UpBlock2D"],
    "attention_head_dim": 8,
    "cross_attention_dim": [[None, 768, 1024]] * 4,
}


class Case(NamedTuple):
    z: Tensor
    steps: list[Step]
    source: Conditioning
    target: Conditioning
    guide: Guide


def random_case(unet: Any, frames: int, steps: int) -> Case:
    _, loa, text = unet.config.cross_attention_dim[0]
    z, mask, phrase = torch.randn(1, 8, frames // 4, 16), torch.ones(2, TOKENS), torch.zeros(TOKENS)
    mask[0, 1:], phrase[3:7] = 0, 1
    return Case(
        z.to(unet.device),
        ddim_steps(DDIMScheduler(**SCHEDULE).alphas_cumprod, 1, steps),
        Conditioning(torch.randn(1, 8, loa), torch.randn(1, 1, text), torch.ones(1, 1)),
        Conditioning(torch.randn(2, 8, loa), torch.randn(2, TOKENS, text), mask),
        priors.guide(F.interpolate(torch.rand(1, 1, frames // 32, 4), (frames, 64))[0, 0], z, phrase),
    )


def tuned(unet: UNet, method: Method, case: Case) -> Tensor:
    sampler = Sampler(unet, case.steps, method, unet.context(case.source))
    inversion = sampler.invert(case.z, lambda: None)
    *_, z = sampler.edit(inversion.latents[-1:], inversion, unet.context(case.target), case.guide)
    return z


def again(unet: UNet, method: Method, case: Case) -> Callable[[], Tensor]:
    """A second target, from the first one's inversion."""
    sampler = Sampler(unet, case.steps, method, unet.context(case.source))
    inversion = sampler.invert(case.z, lambda: None)
    return lambda: [*sampler.edit(inversion.latents[-1:], inversion, unet.context(case.target), case.guide)][-1]


def distance(x: Tensor, reference: Tensor) -> float:
    return float(torch.dist(x, reference) / reference.square().sum().sqrt())


def report(settings: Settings, rounds: int) -> Iterator[str]:
    device = chosen(settings.device, "edit")[0]
    steps, plain = (GPU_STEPS, torch.float16) if device.type == "cuda" else (CPU_STEPS, torch.float32)
    torch.manual_seed(0)
    stock = AudioLDM2UNet2DConditionModel(**UNET).eval().requires_grad_(False).to(device)
    case, method = random_case(stock, FRAMES, steps), Method(steps)
    runs = {
        dtype: partial(tuned, UNet(nn.Module.to(copy.deepcopy(stock), dtype)), method, case)
        for dtype in dict.fromkeys([plain, fastest_dtype(device)])
    }
    literal = partial(Literal(nn.Module.to(stock, plain), method).edit, *case)
    yield f"{FRAMES / 100} s edit, {steps} steps each way, on {device}; median of {rounds}"
    reference, second = literal(), again(*runs[fastest_dtype(device)].args)
    errors = {dtype: distance(run(), reference) for dtype, run in runs.items()}
    # Reading a number from the result waits for a GPU.
    times = [
        [timed(partial(lambda f: f().sum().item(), run)) for run in (literal, second, *runs.values())]
        for _ in range(rounds)
    ]
    theirs, repeats, *ours = map(list, zip(*times, strict=True))
    yield f"{f'literal, {plain}':<40}{spread(theirs)}"
    for dtype, seconds in zip(runs, ours, strict=True):
        yield f"{f'nexttake, {dtype}':<40}{spread(seconds)} {ratio(theirs, seconds)}, {errors[dtype]:.0e} from it"
    share = statistics.median(a / b for a, b in zip(repeats, ours[-1], strict=True))
    yield f"{'a second target':<40}{spread(repeats)} {share:6.2f} of the first one's time"
