"""A session's state <-> safetensors.

The notes and the tensors under `sound.` are the lasting format. The rest is the engine's exact state, which only the
same engine with the same weights can use; any other replays the notes.
"""

import hashlib
import json
from typing import Any

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
from safetensors.numpy import save

from nexttake.daemon.audio.notes import NOTE, Notes
from nexttake.daemon.audio.resample import Resampler
from nexttake.daemon.pco_mamba import anchor, composing, performing, steering
from nexttake.daemon.pco_mamba.engine import Engine, Stream
from nexttake.daemon.pco_mamba.kernels.composer import Cue, Memory
from nexttake.daemon.pco_mamba.kernels.trunk import Layers
from nexttake.daemon.pco_mamba.motifs import Motifs
from nexttake.daemon.pco_mamba.networks.performer import Voicing
from nexttake.daemon.pco_mamba.networks.ssm import State
from nexttake.daemon.pco_mamba.performing import Tone, mean_filter
from nexttake.daemon.pco_mamba.recollection import Recollection
from nexttake.daemon.pco_mamba.ruts import Ruts
from nexttake.daemon.pco_mamba.sound import Sound
from nexttake.daemon.pco_mamba.voices import VOICE
from nexttake.daemon.sessions import store

KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(Stream, Sound, Tone, Voicing, State, Resampler, performing.Hands, Recollection),
        *(Memory, Layers, Cue, Motifs, Ruts),
        *(composing.Mind, composing.Upcoming, anchor.Anchor, anchor.Manner, steering.Steering, steering.Ending),
    )
}
TABLES = {"notes": NOTE, "voices": VOICE}


def engine_stamp(engine: Engine) -> str:
    """Changes with the weights, and with the layout of the state."""
    layout = [kind._fields for kind in KINDS.values()], TABLES
    return hashlib.sha256(repr((layout, engine.stamps)).encode()).hexdigest()


def _flattened(value: Any, arrays: dict[str, Any]) -> Any:
    """An array that occurs twice is stored once."""
    if isinstance(value, torch.Tensor | np.ndarray):
        array = value.cpu().numpy() if isinstance(value, torch.Tensor) else value
        table = next((name for name, kind in TABLES.items() if array.dtype == kind), None)
        arrays[key := str(id(value))] = np.ascontiguousarray(structured_to_unstructured(array) if table else array)
        return {"array": key, "as": table or (value.device.type if isinstance(value, torch.Tensor) else "numpy")}
    if isinstance(value, tuple | list | frozenset):
        return {"kind": type(value).__name__, "items": [_flattened(item, arrays) for item in value]}
    return value.item() if isinstance(value, np.generic) else value


def _rebuilt(tree: Any, arrays: dict[str, Any]) -> Any:
    if not isinstance(tree, dict):
        return tree
    if "array" in tree:
        array = arrays[tree["array"]]
        if tree["as"] in TABLES:
            return unstructured_to_structured(array, TABLES[tree["as"]])
        return array if tree["as"] == "numpy" else torch.from_numpy(array).to(tree["as"])
    items = [_rebuilt(item, arrays) for item in tree["items"]]
    plain = {"tuple": tuple, "list": list, "frozenset": frozenset}.get(tree["kind"])
    return plain(items) if plain else KINDS[tree["kind"]](*items)


def encoded(engine: Engine, notes: Notes, sound: Sound, recorded: bool, stream: Stream) -> bytes:
    """`sound` is as it was heard, before any control changed it; `recorded` says whether it came from audio."""
    arrays = store.note_arrays(notes) | {
        "sound.response": sound.response,
        "sound.filter": torch.view_as_real(mean_filter(sound.tone).to(torch.complex64)).contiguous().numpy(),
    }
    lasting = {"rate": sound.rate, "piano": sound.piano, "cents": sound.cents, "recorded": recorded}
    tree = _flattened((sound, stream), arrays)
    return save(arrays, {"sound": json.dumps(lasting), "engine": engine_stamp(engine), "state": json.dumps(tree)})


def decoded(engine: Engine, state: store.State) -> tuple[Sound, bool, Stream | None]:
    """The stream is None if this engine cannot use it. The sound then has the flow's mean gains, not the flow."""
    path, arrays, metadata = state
    with store.intact(path):
        lasting = json.loads(metadata["sound"])
        if metadata["engine"] == engine_stamp(engine):
            sound, stream = _rebuilt(json.loads(metadata["state"]), arrays)
            return sound, lasting["recorded"], stream
        tone = Tone(None, torch.empty(0), torch.view_as_complex(torch.tensor(arrays["sound.filter"])))
        sound = Sound(lasting["rate"], lasting["piano"], lasting["cents"], arrays["sound.response"], tone)
        return sound, lasting["recorded"], None
