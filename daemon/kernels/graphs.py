"""CUDA graphs: a step of a thousand small kernels is launched as one."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

KEPT = 8
Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")


def _captured(step: Callable[[], Result], stream: torch.cuda.Stream, pool: Any) -> tuple[torch.cuda.CUDAGraph, Result]:
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # libraries choose their kernels on a first run, which a graph cannot hold
        step()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), pool, stream, "thread_local"):
        return graph, step()


def _stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


def recorded(step: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """For a step that works in place, and is run once here. The result replays it, and waits until it is done."""
    with torch.cuda.device(device):
        (graph, _), stream = _captured(step, _stream(device), None), torch.cuda.current_stream()

    def replay() -> None:
        graph.replay()
        stream.synchronize()

    return replay


class Graph:
    """Of one call. It reads copies of its arguments' tensors, which each replay brings up to date."""

    def __init__(self, step: Callable[..., Any], arguments: Any, stream: torch.cuda.Stream, pool: Any) -> None:
        leaves, layout = tree_flatten(arguments)
        self._inputs = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        self._held = {i: (leaf, leaf._version) for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor)}
        self.graph, self._outputs = _captured(partial(step, *tree_unflatten(self._inputs, layout)), stream, pool)

    def replay(self, leaves: list[Any]) -> Any:
        changed = [i for i, (held, version) in self._held.items() if held is not leaves[i] or held._version != version]
        if changed:
            torch._foreach_copy_([self._inputs[i] for i in changed], [leaves[i] for i in changed])
            self._held |= {i: (leaves[i], leaves[i]._version) for i in changed}
        self.graph.replay()
        return tree_map_only(Tensor, Tensor.clone, self._outputs)


class Graphs:
    """Calls steps on `device`. On CUDA each is recorded once for each shape of its arguments, and then replayed.

    A step changes none of its arguments, and all else that it reads stays put. Only one thread calls at a time.
    """

    def __init__(self, device: torch.device) -> None:
        self._device, self._kept = device, OrderedDict[object, Graph]()
        self._stream = _stream(device) if device.type == "cuda" else None

    def __call__(self, step: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        if self._stream is None:
            return step(*arguments)
        leaves, _ = tree_flatten(arguments)
        key = step, *(leaf.shape if isinstance(leaf, Tensor) else leaf for leaf in leaves)
        with torch.cuda.device(self._device):
            if key not in self._kept:
                pool = next((other.graph.pool() for other in self._kept.values()), None)  # they never run at once
                self._kept[key] = Graph(step, arguments, self._stream, pool)
                if len(self._kept) > KEPT:
                    self._kept.popitem(last=False)
            self._kept.move_to_end(key)
            result: Result = self._kept[key].replay(leaves)
            return result
