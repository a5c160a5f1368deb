"""A request's controls -> the engine's steering."""

from nexttake.bridge.protocol import Controls
from nexttake.bridge.scales import pitch_classes
from nexttake.daemon.pco_mamba.networks.performer import RATE
from nexttake.daemon.pco_mamba.steering import Ending, Steering


def steering_of(controls: Controls, now: int = 0, ends: int | None = None) -> Steering:
    """The downbeat counts from `now`. So does the ending, unless it is to finish at `ends`."""
    length = round((controls.ending or 0) * RATE)
    stop = now + length if ends is None else ends
    return Steering(
        **controls.model_dump(
            include={"temperature", "style", "density", "loudness", "register", "bpm", "grid", "composer"}
        ),
        scale=pitch_classes(controls.key) if controls.key else None,
        downbeat=now + controls.downbeat * RATE,
        ending=Ending(max(stop - length, now), stop) if length else None,
    )
