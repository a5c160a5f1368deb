from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from nexttake.daemon.pco_mamba.steering import Steering
from nexttake.daemon.sessions.turns import Turns
from support import PHRASE, RATE, eventually


def test_a_fault_in_a_batch_is_logged_and_ends_only_its_own_session(engine):
    sound = engine.begin(engine.listen(PHRASE[: 2 * RATE], RATE, Steering()), 0)
    turns = Turns(engine, (traces := []).append)

    def stretch(stream):
        with turns:
            return turns.advance_each([stream], [RATE])[0][0]

    with ThreadPoolExecutor(2) as pool:
        with turns:  # until both are in line, so that they share a batch
            good, bad = (pool.submit(stretch, stream) for stream in (sound, sound._replace(mind=None)))
            eventually(lambda: len(turns._line) == 3)
        np.testing.assert_allclose(good.result(), engine.advance(sound, RATE)[0], atol=1e-6)
        with pytest.raises(AttributeError):
            bad.result()
    assert "AttributeError" in traces[0].text
