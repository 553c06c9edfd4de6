"""Several tree models, or several chains, as one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from whatmatters.arrays import Array, Floats
from whatmatters.models.chain import Chain, Joined, Linked, Terms
from whatmatters.models.links import Link, apply, side_by_side
from whatmatters.models.readers.inputs import starts
from whatmatters.models.trees import Growth, TreeModel, Trees

Model = TypeVar("Model", TreeModel, Chain)


def stack(members: Sequence[Model]) -> Model:
    """The members' outputs side by side, on every scale that they all have."""
    if len(members) == 1:
        return members[0]
    widths = [member.width for member in members]
    scales = {
        scale: side_by_side([member.links[scale] for member in members], widths)
        for scale in members[0].links
        if all(scale in member.links for member in members)
    }
    return replace(_join(members, np.ones(len(members)), summed=False), links=scales)


def average(members: Sequence[Model], weights: Sequence[float] | None = None) -> Model:
    """The weighted mean of the members' responses, and of their decisions if they all have them."""
    given = np.ones(len(members)) if weights is None else np.asarray(weights, float)
    members = [member for member, weight in zip(members, given, strict=True) if weight]
    given = given[given != 0]
    names = [s for s in ("response", "decision") if all(s in member.links for member in members)]
    if not any(member.links[scale] for member in members for scale in names):
        return replace(_join(members, given, summed=True), links=dict.fromkeys(names))
    first = starts([member.width for member in members])

    def mean(scale: str) -> Link:
        parts = [(m.links[scale], slice(first[i], first[i + 1])) for i, m in enumerate(members)]
        return partial(_mean, parts, given)

    joined = _join(members, given, summed=False)
    return replace(joined, links={scale: mean(scale) for scale in names})


def _mean(parts: list[tuple[Link, slice]], weights: Floats, sums: Floats) -> Floats:
    terms = (w * apply(link, sums[run]) for w, (link, run) in zip(weights, parts, strict=True))
    return np.asarray(sum(terms) / weights.sum())


def _join(members: Sequence[Any], weights: Floats, summed: bool) -> Any:
    """All the sums: `summed` into the same outputs by `weights`, or each member's into its own."""
    return (_join_chains if isinstance(members[0], Chain) else _join_trees)(
        members, weights, summed
    )


def _join_chains(members: Sequence[Chain], weights: Floats, summed: bool) -> Chain:
    head, width = Joined([member.head for member in members]), members[0].width
    mean = Terms(np.kron(weights[:, None] / weights.sum(), np.eye(width)), np.zeros(width))
    return Chain(Linked(head, mean, width) if summed else head, {})


def _join_trees(members: Sequence[TreeModel], weights: Floats, summed: bool) -> TreeModel:
    parts = [member.trees for member in members]
    shares, bases = weights / weights.sum(), [part.base for part in parts]
    base = shares @ np.array(bases) if summed else np.concatenate(bases)
    divisors = np.array([part.divisor for part in parts])
    if summed:
        divisors = divisors * weights.sum() / weights
    divisor = np.abs(divisors).min()  # equal members keep their leaves, and so their ties

    def joined(field: str, first: Any = None) -> Array:
        """A field of all members, each counted on from its `first`."""
        arrays = [getattr(part, field) for part in parts]
        if first is not None:
            arrays = [array + int(n) for array, n in zip(arrays, first, strict=False)]
        return np.concatenate(arrays)

    # All leaves must be equally wide, so narrower ones are padded with zeros.
    start = starts(np.concatenate([np.diff(part.start) for part in parts]))
    width = max(part.value.shape[1] for part in parts)
    output = joined("output", None if summed else starts([len(each) for each in bases]))
    shift = np.maximum(output + width - len(base), 0)
    padding, value = np.repeat(shift, np.diff(start)), np.zeros((start[-1], width))
    for part, own, at in zip(parts, divisors, starts([len(p.left) for p in parts]), strict=False):
        nodes = at + np.arange(len(part.left))[:, None]
        value[nodes, padding[nodes] + np.arange(part.value.shape[1])] = part.value * (divisor / own)

    trees = Trees(
        start=start,
        output=output - shift,
        left=joined("left"),
        right=joined("right"),
        feature=joined("feature", starts([len(member.source) for member in members])),
        threshold=joined("threshold"),
        missing_left=joined("missing_left"),
        value=value,
        base=base,
        growth=partial(_growth, [part.growth for part in parts], shares),
        divisor=float(divisor),
        **_levels(parts),
    )
    encoders = [member.encode for member in members]
    source = np.concatenate([member.source for member in members])
    return TreeModel(trees, partial(_encode, encoders), source, {})


def _growth(members: list[Callable[[], Growth]], shares: Floats) -> Growth:
    grown = [growth() for growth in members]
    return Growth(
        np.concatenate([each.cover for each in grown]),
        lambda: np.concatenate([e.gain() * share for e, share in zip(grown, shares, strict=True)]),
        lambda: np.concatenate([each.fewest_rows() for each in grown]),
    )


def _encode(encoders: list[Callable[[Any], Floats]], X: Any) -> Floats:
    return np.hstack([encode(X) for encode in encoders])


def _levels(parts: Sequence[Trees]) -> dict[str, Any]:
    tables = [np.zeros((0, 0), bool) if part.levels is None else part.levels for part in parts]
    if not (n_codes := max(table.shape[1] for table in tables)):
        return {}
    sets = [
        np.full(len(part.left), -1)
        if part.level_set is None
        else np.where(part.level_set < 0, -1, part.level_set + first)
        for part, first in zip(parts, starts([len(table) for table in tables]), strict=False)
    ]
    padded = [np.pad(table, [(0, 0), (0, n_codes - table.shape[1])]) for table in tables]
    return {"level_set": np.concatenate(sets, dtype=np.int32), "levels": np.concatenate(padded)}
