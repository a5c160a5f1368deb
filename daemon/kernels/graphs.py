"""CUDA graphs: a step of a thousand small kernels is launched as one."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Step = Callable[..., Sequence[Tensor]]


class Graphed:
    """Recorded on its first call. Later inputs must have the same shapes, and all else that it reads must stay put."""

    def __init__(self, step: Step) -> None:
        self._step, self._graph = step, torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []
        self._outputs: Sequence[Tensor] = ()

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        with torch.cuda.device(inputs[0].device):
            if not self._outputs:
                self._record(inputs)
            torch._foreach_copy_(self._inputs, list(inputs))
            self._graph.replay()
            return [output.clone() for output in self._outputs]

    def _record(self, inputs: Sequence[Tensor]) -> None:
        self._inputs = [value.clone() for value in inputs]
        side = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # libraries choose their kernels on a first run, which a graph cannot hold
            self._step(*self._inputs)
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(self._graph, stream=side, capture_error_mode="thread_local"):
            outputs = self._step(*self._inputs)
        self._outputs = outputs


def graphed(step: Step, device: torch.device) -> Step:
    """`step` takes and returns tensors, and changes none. On any other device than CUDA it stays as it is."""
    return Graphed(step) if device.type == "cuda" else step
