"""The plain reference: the offline, mono PCo-Mamba prototype, on whole signals and the unfused networks."""

import math
from typing import NamedTuple

import soundfile
import torch
import torch.nn.functional as F
from torch import Tensor

from nexttake.daemon.audio.arrays import Floats
from nexttake.daemon.audio.notes import KEYS, LOWEST_KEY
from nexttake.daemon.audio.resample import resample
from nexttake.daemon.pco_mamba import motifs
from nexttake.daemon.pco_mamba.composing import MIN_P
from nexttake.daemon.pco_mamba.hearing import ONSET_THRESHOLD, PERIOD
from nexttake.daemon.pco_mamba.networks import composer, listener, performer, trained
from nexttake.daemon.pco_mamba.networks.composer import TICK
from nexttake.daemon.pco_mamba.networks.performer import HOP, RATE, WINDOW
from nexttake.daemon.pco_mamba.shelf import SHIPPED

SAMPLE_SIZE, BLOCK = 6 * RATE, 512
WAITS, LENGTHS = torch.from_numpy(composer.WAITS).float(), torch.from_numpy(composer.LENGTHS).float()


class Notes(NamedTuple):
    onset: Tensor
    length: Tensor
    pitch: Tensor
    velocity: Tensor


class Piano:
    def __init__(self, name: str) -> None:
        files = sorted((SHIPPED / name).glob("*.ogg"))
        sounds = [torch.from_numpy(soundfile.read(path, SAMPLE_SIZE, dtype="float32")[0]) for path in files]
        sound = torch.stack([F.pad(s, (0, SAMPLE_SIZE - len(s))) for s in sounds])
        self.pitch, self.velocity = torch.tensor([[float(n) for n in path.stem.split("_")] for path in files]).T
        loudness = sound[:, : RATE // 5].std(1) * 10 ** ((self.pitch - 72).clamp(min=0) / 100)
        self.samples = (sound / loudness[:, None]).half().flatten()

    def play(self, notes: Notes, size: int) -> Tensor:
        """For each note, the nearest sample in pitch, then in velocity."""
        key, blocks = notes.pitch, -(-size // BLOCK)
        sample = ((key[:, None] - self.pitch).abs() * 200 + (notes.velocity[:, None] - self.velocity).abs()).argmin(1)
        release = 0.045 * 2 ** ((60 - key) / 40) * torch.where(key > 89, 6, 1)
        speed, gain = 2 ** ((key - self.pitch[sample]) / 12), (notes.velocity / 80) ** 1.8
        ends = notes.onset + torch.minimum(notes.length + 6 * release, SAMPLE_SIZE / RATE / speed)
        first, last = ((t * RATE / BLOCK).floor().clamp(0, blocks).long() for t in (notes.onset, ends))
        counts = (last - first).clamp(min=0)
        note = torch.repeat_interleave(counts)
        block = first[note] + torch.arange(len(note)) - (counts.cumsum(0) - counts)[note]
        speed, gain, release, length = torch.stack([speed, gain, release, notes.length])[:, note, None]
        time = ((block * BLOCK - (notes.onset * RATE).round()[note])[:, None] + torch.arange(BLOCK)) / RATE
        position = (time.double() * speed * RATE).clamp(0, SAMPLE_SIZE - 2)
        index = sample[note, None] * SAMPLE_SIZE + position.long()
        wave = torch.lerp(self.samples[index].float(), self.samples[index + 1].float(), position.frac().float())
        voices = wave * gain * (time >= 0) * (-(time - length).clamp(min=0) / release).exp()
        return torch.zeros(blocks, BLOCK).index_add_(0, block, voices).flatten()[:size]


def in_room(dry: Tensor, room: Tensor) -> Tensor:
    time = torch.arange(2 * RATE) / RATE
    noise = torch.randn_like(time) * (torch.rand_like(time) < 0.01 + (time / 0.06) ** 2)
    low = torch.fft.irfft(torch.fft.rfft(noise) / (1 + (torch.fft.rfftfreq(len(time), 1 / RATE) / 3000) ** 2))
    envelope = (-6.9 * time / room[0].exp()).exp() * (time > 0.012)
    response = low * envelope + 0.5 * (noise - low) * envelope**2
    length = 2 ** math.ceil(math.log2(len(dry) + len(time)))
    wet = torch.fft.irfft(torch.fft.rfft(dry, length) * torch.fft.rfft(response, length))[: len(dry)]
    mixed: Tensor = dry + wet * dry.std() / (wet.std() + 1e-9) * 10 ** (room[1] / 2)
    return mixed


class Prototype:
    def __init__(self) -> None:
        self.ear, self.mind = trained(listener.Listener), trained(composer.Composer)
        self.hands = trained(performer.Performer)
        self.pianos = [Piano(folder.name) for folder in sorted(SHIPPED.iterdir())]
        step = torch.arange(24)
        phrase = Notes(step * 0.125, torch.full((24,), 0.6), 40 + step * 17 % 48, 45.0 + step * 29 % 55)
        self.library = torch.stack([self.listen(piano.play(phrase, 4 * RATE))[1] for piano in self.pianos])

    def listen(self, audio: Tensor) -> tuple[Notes, Tensor, Tensor]:
        """Mono at 44.1 kHz -> notes, retrieval query, room. A note still sounding at the end reaches the end."""
        audio = torch.from_numpy(resample(audio.numpy(), RATE, listener.RATE))
        frames, look_ahead = len(audio) // listener.HOP + 1, listener.DELAY * listener.HOP + listener.WINDOW // 2
        padded = F.pad(audio * listener.EXPECTED_RMS / audio.std(), (listener.CONTEXT, look_ahead))
        heard, _ = self.ear(padded[None], listener.log_frequency_bank(), self.ear.initial_state(1))
        onset, sounding = (F.pad(x[0, listener.DELAY :][:frames].sigmoid(), (0, 0, 1, 1)) for x in heard[:2])
        before, at, after = onset[:-2], onset[1:-1], onset[2:]
        peaks = (at > ONSET_THRESHOLD) & (at >= before) & (at > after)
        apex = (after - before) / (2 * (at - torch.minimum(before, after)) + 1e-6)
        ends = F.pad(peaks, (0, 0, 0, 1), value=True) | (sounding[1:] < 0.5)
        frame, key = peaks.nonzero().T
        earliest = (frame + 2).clamp(max=frames)
        stop = torch.stack([t + ends[t:, k].int().argmax() for t, k in zip(earliest, key, strict=True)])
        start, velocity = frame + apex[frame, key], (heard.velocity[0, listener.DELAY + frame, key] * 128).clamp(1, 127)
        query, room = self.ear.describe(heard.colour.mean(1))
        return Notes(start * PERIOD, (stop - start) * PERIOD, key + LOWEST_KEY, velocity), query[0], room[0]

    def compose(self, prompt: Notes, now: float, seconds: float) -> Notes:
        """One step of the model for each note, leaning towards the prompt's density, loudness and key."""
        tick = (prompt.onset.clamp(min=0) / TICK).round().long()
        order = (tick * 128 + prompt.pitch).argsort()
        wait = tick[order].diff(prepend=tick[order][:1] - composer.OPENING_WAIT)
        fields = wait, prompt.pitch[order], prompt.length[order] / TICK, prompt.velocity[order].long()
        notes = torch.from_numpy(composer.encode(*(field.numpy() for field in fields)))
        notes[(prompt.onset + prompt.length)[order] >= now - 0.03, motifs.LENGTH] = composer.UNKNOWN_LENGTH
        memory = motifs.Motifs.holding(notes[:0].numpy())
        states, time, made = self.mind.initial_state(1), float(tick.max()) * TICK, list[list[float]]()
        rate, ahead, louder = len(tick) / (now - float(prompt.onset.min())), 0.0, 0.0
        in_key = 0.3 * ((prompt.pitch % 12).bincount(minlength=12) / len(tick) + 0.02).log()
        in_key = in_key[(torch.arange(KEYS) + LOWEST_KEY) % 12]
        while True:
            state, states = self.mind(notes[None], torch.full((1, len(notes)), composer.STYLES.index("any")), states)
            offered = (torch.from_numpy(part[-1]) for part in motifs.follow(*memory, notes.numpy()))
            context = composer.Context(state[0, -1], *offered)
            pace, note = min(max(ahead / 4, -1), 1) * (WAITS * TICK * rate).clamp(max=2), torch.zeros(0).long()
            for field, bias in enumerate([pace, in_key, torch.zeros(1), -louder * torch.arange(32) / 75]):
                logits = self.mind.logits(context, note)
                if field == 0:
                    logits[:-1][time + WAITS[:-1] * TICK < now] = -torch.inf
                unlikely = logits < logits.max() + math.log(MIN_P[field])
                note = torch.cat([note, (logits + bias).masked_fill(unlikely, -torch.inf).softmax(-1).multinomial(1)])
            waited, velocity = float(WAITS[note[0]]) * TICK, float(note[3]) * 4 + 2
            ahead = ahead * math.exp(-waited / 8) + 1 / rate - waited
            louder += 0.05 * (velocity - float(prompt.velocity.mean()) - louder)
            time, notes = max(now, time + waited), note[None]
            if time >= now + seconds:
                onset, length, pitch, velocities = torch.tensor(made).view(-1, 4).T
                return Notes(onset, length, pitch.long(), velocities)
            made.append([time, float(LENGTHS[note[2]]) * TICK, float(note[1]) + LOWEST_KEY, velocity])

    def perform(self, prompt: Tensor, prior: Tensor, retrieved: Tensor, steps: int = 2, noise: float = 0.5) -> Tensor:
        """`prior` covers the prompt's notes and the new ones."""
        model, window, known, scale = self.hands, torch.hann_window(WINDOW), len(prompt) // HOP - 2, prompt.std()

        def spectrum(audio: Tensor) -> Tensor:
            options = {"pad_mode": "constant", "normalized": True, "return_complex": True}
            return torch.stft(audio[None], WINDOW, HOP, window=window, **options).mT  # type: ignore[arg-type]

        frames = spectrum(prior / prior[: len(prompt)].std() + performer.HISS * torch.randn_like(prior))
        levels, heard = (performer.band_levels(performer.power(x)) for x in (frames, spectrum(prompt / scale)))
        voicing = model.voicing(levels[:, :known], heard[:, :known], torch.ones(1, known, 1))
        states = [model.initial_state(1) for _ in range(steps)]
        transfer, _ = model.transfer(noise * torch.randn_like(levels), levels, voicing, retrieved[None], states)
        shaped = frames * performer.minimum_phase(transfer @ performer.band_weights().T).exp()
        return scale * torch.istft(shaped.mT, WINDOW, HOP, window=window, normalized=True, length=len(prior))[0]

    def continued(self, mono: Floats, seconds: float) -> Tensor:
        prompt = torch.from_numpy(mono)
        heard, query, room = self.listen(prompt)
        made = self.compose(heard, len(prompt) / RATE, seconds)
        piano = int((self.library @ query).argmax())
        notes = Notes(*map(torch.cat, zip(heard, made, strict=True)))
        prior = in_room(self.pianos[piano].play(notes, len(prompt) + int(seconds * RATE)), room)
        return self.perform(prompt, prior, self.library[piano])[len(prompt) :]
