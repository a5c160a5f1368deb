"""How far one mono signal is from another. PCo-Mamba names these measures but defines none, so these are ours."""

import librosa
import numpy as np
import torch
from mir_eval.transcription import precision_recall_f1_overlap
from torchmetrics.functional.audio import signal_distortion_ratio
from torchmetrics.functional.image import structural_similarity_index_measure

from nexttake.daemon.audio.arrays import Complexes, Floats
from nexttake.daemon.audio.notes import Notes
from nexttake.daemon.pco_mamba.networks.performer import HOP, RATE, WINDOW, band_weights

FRAME, STEP = 2048, 441
TOP, TOP_BAND = 7000, 37  # hertz, and the performer's bands below that: what even a 16 kHz recording holds
RANGE, ATTACK = 80, 0.03  # decibels; seconds
GRIFFIN_LIM_ROUNDS = 100


def onset_f1(true: Notes, heard: Notes) -> float:
    """Within 50 ms, on the right key."""

    def split(notes: Notes) -> tuple[Floats, Floats]:
        return notes["onset"].clip(min=0)[:, None] + [0, 0.1], 440 * 2 ** ((notes["pitch"] - 69) / 12)

    return float(precision_recall_f1_overlap(*split(true), *split(heard), offset_ratio=None)[2])


def _spectrum(audio: Floats) -> Complexes:
    return np.asarray(librosa.stft(audio, n_fft=FRAME, hop_length=STEP))[: FRAME * TOP // RATE]


def sdr(made: Floats, real: Floats) -> float:
    """BSS Eval's, of the waveforms, allowing a filter of 512 taps."""
    return float(signal_distortion_ratio(torch.tensor(made), torch.tensor(real), load_diag=1e-12))


def ssim(made: Floats, real: Floats) -> float:
    """Of the spectrograms, over the real one's top 80 dB."""
    levels = 20 * np.log10(np.abs([_spectrum(made), _spectrum(real)]) + 1e-12)
    images = torch.tensor((levels - levels[1].max() + RANGE).clip(min=0))[:, None, None]
    return float(structural_similarity_index_measure(*images.unbind(), data_range=float(RANGE)))


def phase_error(made: Floats, real: Floats) -> float:
    """Radians, weighted by the real magnitudes. Unrelated phases give pi / 2."""
    ours, theirs = _spectrum(made), _spectrum(real)
    return float(np.average(np.abs(np.angle(ours * theirs.conj())), weights=np.abs(theirs)))


def discontinuity_rate(audio: Floats) -> float:
    """Per cent of the steady bins in the top 40 dB whose phase strays from even rotation by over a quarter turn."""
    frames = _spectrum(audio)
    before, at, after, level = frames[:, :-2], frames[:, 1:-1], frames[:, 2:], np.abs(frames)
    weakest = np.minimum(np.minimum(level[:, :-2], level[:, 1:-1]), level[:, 2:])
    steady = (weakest > level.max() / 100) & (level[:, 2:] < 2 * level[:, :-2])
    return 100 * float(np.mean(np.abs(np.angle(after * at.conj() ** 2 * before))[steady] > np.pi / 2))


def transient_snr(made: Floats, real: Floats, onsets: Floats) -> float:
    """Decibels, of the waveforms in the 30 ms after each onset."""
    at = np.unique(np.rint(onsets[:, None] * RATE).astype(int) + np.arange(round(ATTACK * RATE)))
    at = at[(at >= 0) & (at < len(real))]
    return float(10 * np.log10(np.square(real[at]).sum() / (np.square(real[at] - made[at]).sum() + 1e-30)))


def level_errors(made: Floats, real: Floats) -> tuple[float, float]:
    """Mean decibels between the two, in 64 mel bands and in the performer's ERB bands."""
    power = np.abs(librosa.stft(np.stack([made, real]) / real.std(), n_fft=WINDOW, hop_length=HOP)) ** 2 / WINDOW
    errors = []
    for bank in (librosa.filters.mel(sr=RATE, n_fft=WINDOW, n_mels=64, fmax=TOP), band_weights().numpy().T[:TOP_BAND]):
        levels = 10 * np.log10(bank / bank.sum(1, keepdims=True) @ power + 1e-8)
        errors.append(float(np.abs(levels[0] - levels[1]).mean()))
    return errors[0], errors[1]


def griffin_lim(real: Floats) -> Floats:
    """From the real magnitudes."""
    magnitudes = np.abs(librosa.stft(real, n_fft=FRAME, hop_length=STEP))
    options = {"hop_length": STEP, "length": len(real), "random_state": 0}
    return np.asarray(librosa.griffinlim(magnitudes, n_iter=GRIFFIN_LIM_ROUNDS, **options))
