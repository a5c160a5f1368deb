"""CUDA graphs: a step of a thousand small kernels is launched as one."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, TypeVarTuple, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

KEPT = 12  # shapes
Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


class Recorder:
    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)  # type: ignore[no-untyped-call]

    def rehearse(self, step: Callable[[], Result]) -> Result:
        """Libraries choose their kernels on a first run, which a graph cannot hold."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            result = step()
        torch.cuda.current_stream().wait_stream(self._stream)
        return result

    def record(self, step: Callable[[], Result], pool: Any = None) -> tuple[torch.cuda.CUDAGraph, Result]:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), pool, self._stream, "thread_local"):
            return graph, step()


def recorded(step: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """For a step that works in place, and is run once here. The result replays it, and waits until it is done."""
    with torch.cuda.device(device):
        (recorder := Recorder(device)).rehearse(step)
        (graph, _), stream = recorder.record(step), torch.cuda.current_stream()

    def replay() -> None:
        graph.replay()
        stream.synchronize()

    return replay


class Replay:
    """Of one call. It reads copies of its arguments' tensors, which it brings up to date each time."""

    def __init__(self, recorder: Recorder, step: Callable[..., Any], arguments: Any, pool: Any) -> None:
        leaves, layout = tree_flatten(arguments)
        self._inputs = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        self._held = {i: (leaf, leaf._version) for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
        self.graph, self._outputs = recorder.record(partial(step, *tree_unflatten(self._inputs, layout)), pool)

    def __call__(self, leaves: list[Any]) -> Any:
        changed = [i for i, (held, version) in self._held.items() if held is not leaves[i] or held._version != version]
        if changed:
            torch._foreach_copy_([self._inputs[i] for i in changed], [leaves[i] for i in changed])
            self._held |= {i: (leaves[i], leaves[i]._version) for i in changed}
        self.graph.replay()
        return tree_map_only(Tensor, Tensor.clone, self._outputs)


class Graphs:
    """Calls steps on `device`. On CUDA, one that comes again with arguments of the same shapes is replayed as a graph.

    A step changes none of its arguments, and all else that it reads stays put. Only one thread calls at a time.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._seen = device, OrderedDict[object, Replay | None]()
        self._recorder = Recorder(device) if device.type == "cuda" else None

    def __call__(self, step: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        if not self._recorder:
            return step(*arguments)
        leaves, _ = tree_flatten(arguments)
        key = step, *(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        with torch.cuda.device(self._device):
            if key not in self._seen:
                result = self._recorder.rehearse(lambda: step(*arguments))
                self._seen[key] = None
                if len(self._seen) > KEPT:
                    self._seen.popitem(last=False)
                return result
            if not (replay := self._seen[key]):
                pool = next((other.graph.pool() for other in self._seen.values() if other), None)  # none run at once
                replay = self._seen[key] = Replay(self._recorder, step, arguments, pool)
            self._seen.move_to_end(key)
            return cast(Result, replay(leaves))
