"""`nexttake bench --only peers`: beside MusicGen-small, and beside Transkun if that is installed."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import soundfile
import torch
from transformers import MusicgenDecoderConfig, MusicgenForCausalLM

from nexttake.bridge.client import new_id
from nexttake.bridge.protocol import Continue, Transcribe
from nexttake.bridge.settings import Settings
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.polyphonia.layers import fastest_dtype
from nexttake.daemon.research import transkun_peer
from nexttake.daemon.research.rig import looped, own_daemon, ratio, spread, timed

RATE, HEARD = transkun_peer.RATE, 30
PROMPT, TAKE, FRAME_RATE, CODEBOOKS = 10, 5, 50, 4  # MusicGen holds 30 s in all


def _musicgen(dtype: torch.dtype) -> Callable[[], object]:
    """Its decoder alone, with random weights: no guidance, text encoder or codec, all of which would add time."""
    model: Any = MusicgenForCausalLM(MusicgenDecoderConfig()).eval().to(dtype)

    def continued() -> None:
        codes, cache = torch.randint(2048, (CODEBOOKS, PROMPT * FRAME_RATE)), None
        for _ in range(TAKE * FRAME_RATE):
            out = model(codes, past_key_values=cache, use_cache=True)
            codes, cache = out.logits[:, -1].float().softmax(-1).multinomial(1), out.past_key_values

    return continued


def report(settings: Settings, rounds: int, source: Path | None = None) -> Iterator[str]:
    audio = resample(*looped(source, HEARD), RATE)
    with own_daemon(settings) as client, torch.no_grad():
        soundfile.write(path := client.settings.home / "prompt.wav", audio, RATE)
        ours: Any = partial(Continue, path=str(path), end=PROMPT, seconds=TAKE), partial(Transcribe, path=str(path))
        dtype = fastest_dtype(torch.device("cpu"))
        races = [(f"MusicGen-small, {dtype}, {TAKE} s after {PROMPT}", _musicgen(dtype), ours[0])]
        if transkun_peer.IS_INSTALLED:
            races.append((f"Transkun, {HEARD} s", partial(transkun_peer.load(), audio), ours[1]))
        for name, theirs, job in races:
            client.takes(job(id=new_id()))
            times = [(timed(theirs), timed(partial(client.takes, job(id=new_id())))) for _ in range(rounds)]
            peer, own = map(list, zip(*times, strict=True))
            yield f"{name:<46}{spread(peer)}"
            yield f"{'nexttake, through OSC':<46}{spread(own)} {ratio(peer, own)}"
