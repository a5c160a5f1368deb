"""The listener's filter bank as one pass over each spectrum: a bin feeds only a few neighbouring bands."""

import numba
import numpy as np
import torch
from torch import Tensor

from nexttake.daemon.audio.arrays import Complexes, Floats
from nexttake.daemon.kernels.lanes import kernel
from nexttake.daemon.pco_mamba.networks.listener import ComplexBands


@kernel()
def _magnitude(z: complex) -> np.float32:
    return np.float32(np.sqrt(z.real * z.real + z.imag * z.imag))  # abs() guards against overflow, slowly


@kernel("void(f4[:, :, :], c8[:, ::1], c8[:, ::1], f4[:, ::1])", parallel=True)
def _banded(out: Floats, long: Complexes, short: Complexes, bank: Floats) -> None:
    bins, bands = np.nonzero(bank)
    for t in numba.prange(out.shape[1]):
        features, sums = np.empty((len(bank), 4), np.float32), np.zeros((bank.shape[1], 4), np.float32)
        for i in range(len(bank)):
            now, last, before = long[t + 2, i], long[t + 1, i].conjugate(), long[t, i]
            last_level, before_level = _magnitude(last) + np.float32(1e-9), _magnitude(before) + np.float32(1e-9)
            turn, scale = now * last * last * before, np.float32(1) / (last_level * last_level * before_level)
            features[i, 0], features[i, 1] = _magnitude(now), _magnitude(short[t + 2, i])
            features[i, 2], features[i, 3] = turn.real * scale, turn.imag * scale
        for k in range(len(bins)):
            for feature in range(4):
                sums[bands[k], feature] += features[bins[k], feature] * bank[bins[k], bands[k]]
        for band in range(len(sums)):
            for feature in range(4):
                out[feature, t, band] = sums[band, feature]


class FusedBands(ComplexBands):
    def banded(self, long: Tensor, short: Tensor, bank: Tensor) -> Tensor:
        out = torch.empty(4, len(long), long.shape[1] - 2, bank.shape[1])
        for row in range(len(long)):
            _banded(out[:, row].numpy(), long[row].numpy(), short[row].numpy(), bank.numpy())
        return out
