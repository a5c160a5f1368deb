"""The tuned path against the plain networks, and those against the prototype that they come from."""

import importlib
import sys

import numpy as np
import pytest
import torch

from nexttake.daemon.audio.arrays import rms
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.pco_mamba import performing
from nexttake.daemon.pco_mamba.kernels.composer import FusedComposer
from nexttake.daemon.pco_mamba.kernels.fusing import fused
from nexttake.daemon.pco_mamba.networks import listener, performer, trained
from nexttake.daemon.pco_mamba.networks.composer import CLASSES, Composer, Context
from nexttake.daemon.pco_mamba.networks.listener import Listener
from nexttake.daemon.pco_mamba.networks.performer import Performer
from nexttake.daemon.research.prototype import Prototype
from support import PHRASE, RATE, SHARED, needs_shared

MONO = PHRASE[: 3 * RATE].mean(1) / rms(PHRASE[: 3 * RATE].mean(1))


@pytest.fixture(params=["plain", pytest.param("original", marks=needs_shared)])
def reference(request, monkeypatch):
    """Gives a network by its class here, and the extra arguments that a listener needs."""
    if request.param == "plain":
        yield trained, [listener.log_frequency_bank()]
        return
    monkeypatch.syspath_prepend(SHARED / "piano/prototype")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    script = importlib.import_module("continue_piano")

    def original(network):
        name = network.__name__.lower()
        model = getattr(getattr(script, name), network.__name__)(*((256, 6) if network is Composer else ()))
        model.load_state_dict({k: v for k, v in trained(network).state_dict().items() if not k.startswith("recall")})
        return model.eval().requires_grad_(False)

    yield original, []


def test_listener(reference):
    network, extra = reference
    audio = torch.from_numpy(0.05 * resample(MONO, RATE, listener.RATE))[None]
    plain, tuned = network(Listener), fused(trained(Listener))
    expected, _ = plain(audio, *extra, plain.initial_state(1))
    heard, _ = tuned(audio, listener.log_frequency_bank(), tuned.initial_state(1))
    assert expected.onset.max() > 1
    torch.testing.assert_close(tuple(heard), tuple(expected), atol=5e-3, rtol=1e-3)


def test_composer(reference):
    plain, tuned = reference[0](Composer), FusedComposer(trained(Composer))
    notes = np.tile(np.random.default_rng(0).integers(CLASSES, size=(100, 4)), (2, 1))
    expected, _ = plain(torch.from_numpy(notes)[None], torch.full((1, 200), 1), plain.initial_state(1))
    cues, _ = tuned.read(notes, 1, tuned.blank)
    np.testing.assert_allclose(cues.state, expected[0], atol=2e-3)  # its matrices are float16
    context = Context(expected[0, -1], *map(torch.from_numpy, cues.at(-1)[1:]))
    for field in range(4):
        logits = trained(Composer).logits(context, torch.from_numpy(notes[0, :field]))
        np.testing.assert_allclose(tuned.logits(cues.at(-1), list(notes[0, :field])), logits, atol=5e-3)


def test_performer(reference):
    spectrum, noise, retrieved = performing.spectrum(MONO)[None], torch.randn(1, 147, 48), torch.randn(1, 32) / 6
    transfers = []
    for model in (reference[0](Performer), fused(trained(Performer))):
        levels = getattr(model, "levels", lambda x: performer.band_levels(performer.power(x)))(spectrum)
        voicing = model.voicing(levels, levels.roll(3, 1), torch.ones(1, 147, 1))
        transfers.append(model.transfer(noise, levels, voicing, retrieved, [model.initial_state(1)] * 2)[0])
    assert transfers[0].std() > 0.1
    torch.testing.assert_close(*transfers, atol=5e-4, rtol=1e-3)


@pytest.fixture(scope="module")
def prototype():
    return Prototype()


def test_the_stream_hears_what_the_offline_prototype_hears(engine, prototype, monkeypatch):
    for name in ("LEAD_IN", "SILENCE"):  # the prototype does not fill silence
        monkeypatch.setattr(f"nexttake.daemon.pco_mamba.hearing.{name}", 0)
    expected, query, room = prototype.listen(torch.from_numpy(MONO))
    hearing = engine.ear.start(RATE, 0)
    for block in np.array_split(MONO, 37):
        hearing = engine.ear.hear(hearing, block)
        engine.ear.transcript(hearing)  # flushing the look-ahead must not disturb the stream
    heard = engine.ear.transcript(hearing)
    order = expected.onset.argsort()
    assert list(heard.notes["pitch"]) == expected.pitch[order].tolist()
    np.testing.assert_allclose(heard.notes["onset"], expected.onset[order], atol=1e-3)
    ended = np.isfinite(heard.notes["length"])
    assert 0 < ended.sum() < len(ended)
    np.testing.assert_allclose(heard.notes["length"][ended], expected.length[order][ended], atol=1e-3)
    np.testing.assert_allclose(np.append(heard.query, heard.room), torch.cat([query, room]), atol=5e-3)


def test_overlap_add_performs_what_the_offline_prototype_performs(engine, prototype, monkeypatch):
    for module in (performer, performing):
        monkeypatch.setattr(module, "HISS", 0)
    silence = np.zeros(2 * performer.HOP, np.float32)  # the two frame their first and last moments differently
    prior = np.concatenate([silence, MONO, silence, silence])
    prior = prior / prior.std()
    prompt, retrieved = np.tanh(2 * prior), prototype.library[0]
    expected = prototype.perform(torch.from_numpy(prompt), torch.from_numpy(prior), retrieved, steps=1, noise=0)

    frames = [performing.spectrum(np.concatenate([silence, x]))[:-1] for x in (prior, prompt / prompt.std())]
    tone = engine.performing.tone(*frames, retrieved.numpy(), torch.ones(1, frames[0].shape[1]))
    tone = tone._replace(image=torch.full((1, 1), float(prompt.std())), recollection=None)
    hands = engine.performing.start(tone, 0)._replace(history=np.concatenate([silence, prior[: performer.HOP]]))
    audio, _ = engine.performing.perform(hands, tone, prior[performer.HOP :])
    audio = audio[len(silence) :, 0]
    assert rms(audio - expected.numpy()[: len(audio)]) < 1e-3 * rms(audio)


def test_the_plain_networks_keep_every_tensor_on_their_device():
    """The meta device refuses to mix with the CPU, as a GPU does."""
    ear, hands = trained(Listener).to("meta"), trained(Performer).to("meta")
    heard, _ = ear(torch.zeros(1, 16000, device="meta"), listener.log_frequency_bank().to("meta"), ear.initial_state(1))
    levels = performer.band_levels(performer.power(performing.spectrum(MONO, torch.device("meta"))[None]))
    voicing = hands.voicing(levels, levels, levels[..., :1])
    transfer, _ = hands.transfer(levels, levels, voicing, ear.describe(heard.colour[:, 0])[0], [hands.initial_state(1)])
    assert transfer.shape == levels.shape
