"""The authors' own trace, stage by stage. Their departures from the paper are reached through the guide."""

import json

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from nexttake.daemon.audio.tape import scratch_tape
from nexttake.daemon.polyphonia import mel, priors, prompts, source
from nexttake.daemon.polyphonia.attention import Guide
from nexttake.daemon.polyphonia.backbone import Backbone
from nexttake.daemon.polyphonia.sampler import Method, Sampler
from nexttake.daemon.polyphonia.text import TextEncoders
from nexttake.daemon.research.bench_edit import distance
from support import SHARED, needs_shared

pytestmark = needs_shared
GOLDEN = SHARED / "edit/golden"


def close(ours, theirs):
    assert ours.shape == theirs.shape
    assert distance(ours, theirs) < 1e-4


@pytest.fixture(scope="module")
def trace():
    return load_file(GOLDEN / "trace.safetensors")


@pytest.fixture(scope="module")
def settings():
    return json.loads((GOLDEN / "settings.json").read_text())


@pytest.fixture(scope="module")
def encoded(settings):
    text = TextEncoders(GOLDEN / "checkpoint")
    phrases = settings["phrases"].items()
    return {stem: text.encode(prompts.build(phrase, False, settings["target_prompt"])) for stem, phrase in phrases}


@pytest.fixture(scope="module")
def backbone():
    return Backbone(GOLDEN / "checkpoint", torch.device("cpu"), torch.float32)


def their_prior(trace, stem):
    return (mel.mel_power(trace[f"stem.{stem}"]) / (mel.mel_power(trace["waveform_input"]) + 1e-10)).clamp(0, 1).sqrt()


def their_gates(prior):
    return {size: F.interpolate(prior[None, None], (size, 1), mode="bilinear")[0, 0] for size in (16, 64, 256)}


def test_front_end(trace, backbone):
    with scratch_tape(2) as tape:
        audio = (trace[key][:, None].numpy() for key in ("waveform_input", "stem.vocals"))
        given, stem, rest = source.prepared(*audio, mel.RATE, False, tape).heard(0, 40960)
    close(given, trace["waveform_normalised"])
    close(mel.log_mel(given), trace["mel"])
    close(backbone.encode(mel.log_mel(given)), trace["latent_source"])
    assert (priors.ratio_mask(stem, rest)[:251] - trace["prior.vocals"]).abs().mean() < 0.05  # the paper's formula


def test_text_and_priors(trace, encoded):
    for stem, one in encoded.items():
        assert one.token_mask.tolist() == trace[f"token_mask.{stem}"].tolist()
        close(their_prior(trace, stem), trace[f"prior.{stem}"])
    for name, rows in (("inversion", encoded["vocals"].source), ("edit", encoded["vocals"].target)):
        for field, ours in rows._asdict().items():
            close(ours.float(), trace[f"{name}.{field}"][: len(ours)].float())
    for size, gate in their_gates(their_prior(trace, "vocals")).items():
        close(gate[:, 0], trace[f"gate.{size}"])


@pytest.mark.parametrize("variant", ["", "_no_interpolation", "_no_modulation", "_target_phrase_only"])
def test_inversion_edit_and_output(trace, encoded, backbone, variant):
    method = Method(5, strength=0 if variant == "_no_modulation" else 2.5)
    sampler = Sampler(backbone.unet, backbone.steps(5), method, backbone.unet.context(encoded["vocals"].source))
    inversion = sampler.invert(trace["latent_source"], lambda: None)
    close(inversion.latents[1:], trace["latent_inversion_steps"])

    gates = {stem: their_gates(their_prior(trace, stem)) for stem in encoded}
    stems = ["vocals"] if variant == "_target_phrase_only" else encoded
    biases = {size: sum(gates[stem][size] * encoded[stem].token_mask for stem in stems) for size in gates["vocals"]}
    opened = {size: gate**0 if variant == "_no_interpolation" else gate for size, gate in gates["vocals"].items()}
    target = backbone.unet.context(encoded["vocals"].target)
    *_, z = sampler.edit(inversion.latents[-1:], inversion, target, Guide(opened, biases))
    close(z, trace[f"latent_edited{variant}"])
    if not variant:
        close(backbone.decode(z[0]), trace["mel_edited"])
        close(backbone.vocode(backbone.decode(z[0]))[:40000], trace["waveform_output"])
