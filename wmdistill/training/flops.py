"""Counts the arithmetic of a program's matrix products. XLA's count takes a loop for one pass."""

import math
from collections.abc import Iterator
from typing import Any

from jax.interpreters.partial_eval import dce_jaxpr


def matrix_flops(traced: Any) -> int:
    """On all devices together. Of a loop with no fixed length, one pass counts."""
    return _of_program(dce_jaxpr(traced.jaxpr.jaxpr, [True] * len(traced.jaxpr.out_avals))[0])


def _of_program(jaxpr: Any) -> int:
    return sum(_of_equation(equation) for equation in jaxpr.eqns)


def _of_equation(equation: Any) -> int:
    name, params = equation.primitive.name, equation.params
    if name == "dot_general":
        (summed, _), _ = params["dimension_numbers"]
        terms = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
        return int(2 * terms * equation.outvars[0].aval.size)
    inner = [_of_program(jaxpr) for jaxpr in _programs(params)]
    if name == "cond":
        return min(inner)
    repeats = params["mesh"].size if name == "shard_map" else params.get("length", 1)
    return int(repeats * sum(inner))


def _programs(params: dict[str, Any]) -> Iterator[Any]:
    for value in params.values():
        yield from (v for v in (value if type(value) is tuple else [value]) if hasattr(v, "eqns"))
