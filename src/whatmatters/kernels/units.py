"""A weighted sum of units, each a curve of a sum: a network's hidden layer, a kernel machine."""

from typing import Any, NamedTuple

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.jit import inline, kernel
from whatmatters.kernels.simd.curves import at_least, exp, reciprocal, root, total
from whatmatters.kernels.simd.lanes import TILE, fill, load, store
from whatmatters.kernels.simd.lifetime import keep_until_here
from whatmatters.kernels.simd.scalar import pointer

RELU, TANH, SIGMOID, POWER, DECAY, MATERN = range(6)


class Curve(NamedTuple):
    """`POWER` is z ** a, `DECAY` is exp(-z), and `MATERN` is (1 + a√z + bz) exp(-√z)."""

    shape: int
    a: float = 0.0
    b: float = 0.0


@inline
def _bent(z: Any, curve: Curve) -> Any:
    if curve.shape == RELU:
        return at_least(z, 0.0)
    if curve.shape == DECAY:
        return exp(0.0 - z)
    if curve.shape == TANH:
        return 1.0 - 2.0 * reciprocal(exp(z + z) + 1.0)
    if curve.shape == SIGMOID:
        return reciprocal(exp(0.0 - z) + 1.0)
    if curve.shape == MATERN:
        distance = root(at_least(z, 0.0))
        return (1.0 + curve.a * distance + curve.b * z) * exp(0.0 - distance)
    power = fill(1.0)
    for _ in range(int(curve.a)):
        power = power * z
    return power


@kernel
def read_out(
    rest: Floats,  # (rows, units): each row's sums without the swapped terms; whole tiles
    given: Floats,  # (values, units): the terms of each distinct value
    places: Ints,  # (rows or 1, donors): each donor's value
    own: Ints,  # (rows,): the row's own value, whose donors are passed over; or -1
    curve: Curve,
    weights: Floats,  # (outputs, units)
    bias: Floats,  # (outputs,)
    out: Floats,  # (outputs, rows, donors)
) -> None:
    n_outputs, n_units = weights.shape
    room, latest = np.empty(n_units), np.full((len(given), 2), -1)
    rests, terms, weight, bent = pointer(rest), pointer(given), pointer(weights), pointer(room)
    for i in range(len(rest)):
        for r in range(places.shape[1]):
            value = places[min(i, len(places) - 1), r]
            if value == own[i]:
                continue
            if latest[value, 0] == i:  # an earlier donor had the same
                for k in range(n_outputs):
                    out[k, i, r] = out[k, i, latest[value, 1]]
                continue
            latest[value, 0], latest[value, 1] = i, r
            sums = fill(0.0)
            for h in range(0, n_units, TILE):
                tile = _bent(load(rests, i * n_units + h) + load(terms, value * n_units + h), curve)
                sums = sums + tile * load(weight, h)
                if n_outputs > 1:
                    store(bent, h, tile)
            out[0, i, r] = total(sums) + bias[0]
            for k in range(1, n_outputs):
                sums = fill(0.0)
                for h in range(0, n_units, TILE):
                    sums = sums + load(bent, h) * load(weight, k * n_units + h)
                out[k, i, r] = total(sums) + bias[k]
    keep_until_here(room)
