"""Swapping terms of sums: in a linear model, a network's hidden layer or a kernel machine."""

from typing import Any, NamedTuple

import numpy as np

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.jit import inline, kernel
from whatmatters.kernels.simd.lanes import (
    TILE,
    at_least,
    exp,
    fill,
    load,
    reciprocal,
    root,
    store,
    total,
)
from whatmatters.kernels.simd.scalar import keep_until_here, pointer

RELU, TANH, SIGMOID, POWER, DECAY, MATERN = range(6)


@kernel
def swap_terms(
    terms: Floats,  # (outputs, rows and donors)
    first: int,  # the first of the rows among them
    sums: Floats,  # (outputs, rows), which a donor with the row's own term leaves as they are
    rest: Floats,  # (outputs, rows): the sums without the term
    index: Ints,  # (rows or 1, donors)
    group: int,
    out: Floats,  # (outputs, groups, rows, donors)
) -> None:
    n_donors, step = index.shape[1], index.shape[1] * (len(index) > 1)
    donor = pointer(index)
    for k in range(len(terms)):
        term, values = pointer(terms[k]), pointer(out[k, group])
        for i in range(sums.shape[1]):
            own, whole, others = term[first + i], sums[k, i], rest[k, i]
            for r in range(n_donors):
                given = term[donor[i * step + r]]
                values[i * n_donors + r] = whole if given == own else others + given


class Activation(NamedTuple):
    """`POWER` is z ** a, `DECAY` is exp(-z), and `MATERN` is (1 + a√z + bz) exp(-√z)."""

    shape: int
    a: float = 0.0
    b: float = 0.0


@inline
def _activated(z: Any, activation: Activation) -> Any:
    if activation.shape == RELU:
        return at_least(z, 0.0)
    if activation.shape == DECAY:
        return exp(0.0 - z)
    if activation.shape == TANH:
        return 1.0 - 2.0 * reciprocal(exp(z + z) + 1.0)
    if activation.shape == SIGMOID:
        return reciprocal(exp(0.0 - z) + 1.0)
    if activation.shape == MATERN:
        distance = root(at_least(z, 0.0))
        return (1.0 + activation.a * distance + activation.b * z) * exp(0.0 - distance)
    power = fill(1.0)
    for _ in range(int(activation.a)):
        power = power * z
    return power


@kernel
def read_out(
    rest: Floats,  # (rows, units): each row's sums without the swapped terms; whole tiles
    given: Floats,  # (values, units): the terms of each distinct value
    places: Ints,  # (rows or 1, donors): each donor's value
    own: Ints,  # (rows,): the row's own value, whose donors are passed over; or -1
    activation: Activation,
    weights: Floats,  # (outputs, units)
    bias: Floats,  # (outputs,)
    out: Floats,  # (outputs, rows, donors)
) -> None:
    """Weighted sums of the units' activations, with each donor's terms in place of the row's."""
    n_outputs, n_units = weights.shape
    room, latest = np.empty(n_units), np.full((len(given), 2), -1)
    rests, terms, weight, activations = (
        pointer(rest),
        pointer(given),
        pointer(weights),
        pointer(room),
    )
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
                z = load(rests, i * n_units + h) + load(terms, value * n_units + h)
                tile = _activated(z, activation)
                sums = sums + tile * load(weight, h)
                if n_outputs > 1:
                    store(activations, h, tile)
            out[0, i, r] = total(sums) + bias[0]
            for k in range(1, n_outputs):
                sums = fill(0.0)
                for h in range(0, n_units, TILE):
                    sums = sums + load(activations, h) * load(weight, k * n_units + h)
                out[k, i, r] = total(sums) + bias[k]
    keep_until_here(room)
