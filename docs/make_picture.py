"""Draws a prompt's end and its take: python docs/make_picture.py PROMPT TAKE.wav PROMPT.mid OUT.png"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import soundfile

from nexttake.daemon.audio import midi

BEFORE, AFTER = 10, 14  # seconds

prompt_path, take_path, heard_path, out = map(Path, sys.argv[1:])
(prompt, rate), (take, _) = (soundfile.read(path, always_2d=True) for path in (prompt_path, take_path))
audio = np.concatenate([prompt[-BEFORE * rate :], take[: AFTER * rate]]).mean(1)
figure, (sound, roll) = plt.subplots(2, figsize=(11, 5), sharex=True, layout="constrained")
frames = {"NFFT": rate // 20, "noverlap": rate // 25, "Fs": rate, "xextent": (-BEFORE, AFTER)}
sound.specgram(audio / audio.std(), cmap="magma", vmin=-85, vmax=-15, **frames)
sound.set(ylim=(0, 4000), ylabel="Hz")
for path, start, label in [(heard_path, -len(prompt) / rate, "heard"), (take_path.with_suffix(".mid"), 0, "new")]:
    notes, _ = midi.read_region(path, 0, None)
    roll.barh(notes["pitch"], notes["length"], 1, start + notes["onset"], label=label)
roll.set(xlim=(-BEFORE, AFTER), xlabel="seconds from the cut", ylabel="MIDI key")
roll.axvline(0, color="black", linewidth=0.8)
roll.legend(loc="lower left")
figure.savefig(out, dpi=100)
