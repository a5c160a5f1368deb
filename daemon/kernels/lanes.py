"""A vector of 32 floats for numba kernels, with arithmetic and the few functions that the networks need.

LLVM maps it onto whatever the processor has (AVX-512, AVX2, NEON). Spelling the vectors out, instead of leaving
them to the auto-vectoriser, gives every element the same instructions wherever it lies in a block. That is why
results do not depend on block size, batch or thread count.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from nexttake.daemon.audio.arrays import Floats

WIDTH = 32
Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(
    signature: str | None = None, parallel: bool = False, reorder: bool = False
) -> Callable[[Function], Function]:
    """Compile a function, on import if it has a signature, and keep the machine code on disk.

    `reorder` lets sums be vectorised, in an order that depends on their length.
    """
    fastmath = {"reassoc", "contract"} if reorder else False
    options = {"cache": True, "nogil": True, "error_model": "numpy", "parallel": parallel, "fastmath": fastmath}
    return cast(Callable[[Function], Function], numba.njit(signature, **options))


def inline(function: Function) -> Function:
    return cast(Function, numba.njit(forceinline=True, error_model="numpy")(function))


class Lanes(Protocol):
    """For the type checker: these values exist only inside kernels."""

    def __add__(self, other: "Lanes | float") -> "Lanes": ...
    def __sub__(self, other: "Lanes | float") -> "Lanes": ...
    def __mul__(self, other: "Lanes | float") -> "Lanes": ...
    def __truediv__(self, other: "Lanes | float") -> "Lanes": ...
    def __radd__(self, other: float) -> "Lanes": ...
    def __rsub__(self, other: float) -> "Lanes": ...
    def __rmul__(self, other: float) -> "Lanes": ...


FLOAT, INT = ir.FloatType(), ir.IntType(32)
VECTOR, INTEGERS = ir.VectorType(FLOAT, WIDTH), ir.VectorType(INT, WIDTH)
LanesType = type("LanesType", (types.Type,), {"__module__": __name__})
LANES = LanesType("Lanes")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


def broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(VECTOR(ir.Undefined), scalar, INT(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


def call_llvm(builder: Any, name: str, *vectors: Any) -> Any:
    kind = ir.FunctionType(VECTOR, [VECTOR] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{WIDTH}f32"), vectors)


def address(context: Any, builder: Any, kind: Any, array: Any, index: list[Any]) -> Any:
    return cgutils.get_item_pointer(context, builder, kind, context.make_array(kind)(context, builder, array), index)


def read_vector(builder: Any, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, VECTOR.as_pointer()), align=4)


def write_vector(builder: Any, vector: Any, pointer: Any) -> None:
    builder.store(vector, builder.bitcast(pointer, VECTOR.as_pointer()), align=4)


def _vectors(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    return [
        value if kind == LANES else broadcast(builder, context.cast(builder, value, kind, types.float32))
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _overload(operation: Any, instruction: str) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return getattr(builder, instruction)(*_vectors(context, builder, signature, values), flags=["contract"])

    type_callable(operation)(lambda context: lambda left, right: LANES if LANES in (left, right) else None)
    for kinds in [(LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)]:
        lower_builtin(operation, *kinds)(lower)


_overload(operator.add, "fadd")
_overload(operator.sub, "fsub")
_overload(operator.mul, "fmul")
_overload(operator.truediv, "fdiv")


def _unary(emit: Callable[[Any, Any], Any], result: Any = LANES) -> Any:
    def typed(typing: Any, x: Any) -> Any:
        return result(x), lambda context, builder, *call: emit(builder, *_vectors(context, builder, *call))

    return intrinsic(typed)


def _choose(comparison: str) -> Callable[[Lanes, Lanes | float], Lanes]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        x, bound = _vectors(context, builder, signature, values)
        return builder.select(builder.fcmp_ordered(comparison, x, bound), x, bound)

    return cast(Callable[[Lanes, Lanes | float], Lanes], intrinsic(lambda typing, x, bound: (LANES(x, bound), lower)))


def _power_of_two(builder: Any, whole: Any) -> Any:
    exponent = builder.add(builder.fptosi(whole, INTEGERS), INTEGERS([127] * WIDTH))
    return builder.bitcast(builder.shl(exponent, INTEGERS([23] * WIDTH)), VECTOR)


def _reduction(combine: Callable[[Any, Any, Any], Any]) -> Callable[[Lanes], float]:
    def emit(builder: Any, x: Any) -> Any:
        for half in (16, 8, 4, 2, 1):
            x = combine(builder, x, builder.shuffle_vector(x, x, INTEGERS([lane ^ half for lane in range(WIDTH)])))
        return builder.extract_element(x, INT(0))

    return cast(Callable[[Lanes], float], _unary(emit, types.float32))


def _load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return read_vector(builder, address(context, builder, array, values[0], list(values[1:])))

    return LANES(array, types.intp, types.intp), lower


def _store(typing: Any, array: Any, row: Any, column: Any, x: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        write_vector(builder, values[3], address(context, builder, array, values[0], list(values[1:3])))

    return types.void(array, types.intp, types.intp, x), lower


def _peek(typing: Any, array: Any, row: Any, column: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(address(context, builder, array, values[0], list(values[1:])))

    return types.float32(array, types.intp, types.intp), lower


# Matrices are float32 with contiguous rows. Nothing is bounds-checked, and `peek` skips the test for negative indices.
load: Callable[[Floats, int, int], Lanes] = intrinsic(_load)
store: Callable[[Floats, int, int, Lanes], None] = intrinsic(_store)
peek: Callable[[Floats, int, int], float] = intrinsic(_peek)
splat: Callable[[float], Lanes] = _unary(lambda builder, x: x)
total = _reduction(lambda builder, a, b: builder.fadd(a, b))
greatest = _reduction(lambda builder, a, b: call_llvm(builder, "maxnum", a, b))
rounded: Callable[[Lanes], Lanes] = _unary(lambda builder, x: call_llvm(builder, "rint", x))
magnitude: Callable[[Lanes], Lanes] = _unary(lambda builder, x: call_llvm(builder, "fabs", x))
power_of_two: Callable[[Lanes], Lanes] = _unary(_power_of_two)
at_least, at_most = _choose(">"), _choose("<")


@kernel()
def scratch(rows: int, columns: int) -> Floats:
    """An uninitialised matrix that starts on a cache line, with a vector's slack after its end."""
    memory = np.empty(rows * columns + 16 + WIDTH, np.float32)
    start = -(np.intp(memory.ctypes.data) // 4) % 16
    return memory[start : start + rows * columns].reshape(rows, columns)


@inline
def _exp_parts(x: Lanes) -> tuple[Lanes, Lanes]:
    """exp(x) = scale * (1 + rest)."""
    x = at_most(at_least(x, -60.0), 60.0)
    whole = rounded(x * 1.4426950408889634)
    r = x - whole * 0.693359375 + whole * 2.1219444005469057e-4  # ln 2 in two parts, the first exact
    return power_of_two(whole), r + r * r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))))


@inline
def exp(x: Lanes) -> Lanes:
    scale, rest = _exp_parts(x)
    return scale + scale * rest


@inline
def expm1(x: Lanes) -> Lanes:
    scale, rest = _exp_parts(x)
    return (scale - 1.0) + scale * rest


@inline
def silu(x: Lanes) -> Lanes:
    return x / (1.0 + exp(x * -1.0))


@inline
def softplus(x: Lanes) -> Lanes:
    small = exp(magnitude(x) * -1.0)
    u = small / (2.0 + small)  # log1p(small) = 2 atanh(u), and u is at most 1/3
    v = u * u
    series = 2 + v * (2 / 3 + v * (2 / 5 + v * (2 / 7 + v * (2 / 9 + v * (2 / 11 + v * (2 / 13))))))
    return at_least(x, 0.0) + u * series


@inline
def sin_versin(angle: Lanes) -> tuple[Lanes, Lanes]:
    """sin and 1 - cos, by way of the half angle, so that both are exact near zero."""
    turns = rounded(angle * 0.15915494309189535)
    r = angle * 0.5 - turns * 3.140625 - turns * 9.67653589793e-4  # pi in two parts
    v = r * r
    sin = r - r * v * (1 / 6 - v * (1 / 120 - v * (1 / 5040 - v * (1 / 362880 - v * (1 / 39916800)))))
    cos = 1 - v * (1 / 2 - v * (1 / 24 - v * (1 / 720 - v * (1 / 40320 - v * (1 / 3628800 - v * (1 / 479001600))))))
    return 2.0 * sin * cos, 2.0 * sin * sin
