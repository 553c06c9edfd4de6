"""The walk in NumPy, with a detour for each single donor. It stands in until that is compiled."""

import math
from typing import Any

import numpy as np

from whatmatters.arrays import Bools, Floats, Ints
from whatmatters.kernels.pack import CHILD, INPUT, LOW, WIDTH, Packed, leaf_values


def seconds(trees: Packed, first_tree: int, last_tree: int, swap: Any, *_: Any) -> float:
    n_outputs, n_groups, _, lanes = swap.change.shape
    depth = math.log2(1 + len(trees.nodes) / (len(trees.start) - 1))
    steps = lanes * (depth * (depth + n_outputs) + n_groups) if n_groups > 1 else 8 * depth
    return 8e-9 * (last_tree - first_tree) * swap.n_rows * steps


def walk(trees: Packed, first_tree: int, last_tree: int, swap: Any, *given: Any) -> None:
    n_outputs, n_groups, height, lanes = swap.change.shape
    judges: Bools = given[2] if len(given[2]) else np.ones((last_tree, swap.n_rows), bool)
    tree, rows = np.nonzero(judges[first_tree:last_tree])
    fields = trees.nodes.T.copy()
    keys, donors = swap.keys[:, swap.first : swap.first + height], swap.donors.ravel()

    def step(node: Ints, key: Ints) -> Ints:
        low, width = fields[LOW][node], fields[WIDTH][node]
        right = (key - low).view(np.uint32) > width.view(np.uint32)
        if len(trees.levels):
            by_level = trees.levels.take(low + key, mode="clip") & width == 0
            right = np.where(trees.categorical[fields[INPUT][node]], by_level, right)
        return fields[CHILD][node] + right.astype(np.intp)

    own, path = trees.start[first_tree + tree], np.arange(len(tree))
    following = np.ones((len(tree), n_groups, lanes), bool)
    found = [np.empty((4, 0), np.intp)]  # detours: the node, the path that it left, group and lane
    while len(path := path[fields[CHILD][own[path]] >= 0]):
        node, j = own[path], fields[INPUT][own[path]]
        own[path] = step(node, keys[j, rows[path]])
        swapped = swap.group[j] > 0
        node, j, here = node[swapped], j[swapped], path[swapped]
        theirs = step(node[:, None], donors.reshape(-1, lanes)[swap.slot[j] // lanes + rows[here]])
        leaving = (theirs != own[here, None]) & following[here, swap.group[j]]
        following[here, swap.group[j]] ^= leaving
        i, lane = np.nonzero(leaving)
        found.append(np.array([theirs[i, lane], here[i], swap.group[j[i]], lane]))

    node, path, group, lane = np.hstack(found)
    row, moving = rows[path], np.arange(len(node))
    while len(moving := moving[fields[CHILD][node[moving]] >= 0]):
        at, mine = node[moving], row[moving]
        j = fields[INPUT][at].astype(np.intp)
        theirs = donors[swap.slot[j] + mine * lanes + lane[moving]]
        node[moving] = step(at, np.where(swap.group[j] == group[moving], theirs, keys[j, mine]))

    for k, value in enumerate(leaf_values(trees, n_outputs)):
        before = value[fields[LOW][own]]
        np.add.at(swap.own[k], rows, before)
        cells = (group * height + row) * lanes + lane
        np.add.at(swap.change[k].reshape(-1), cells, value[fields[LOW][node]] - before[path])


def collect(
    own: Ints, change: Ints, groups: Ints, scaling: tuple[float, float], base: Floats, out: Floats
) -> None:
    *_, n_rows, n_donors = out.shape
    changes = np.concatenate(list(change[:, :, groups, :n_rows]), axis=-1)[..., :n_donors]
    sums = changes + own[:, None, :n_rows, None]
    out[:] = sums * scaling[0] / scaling[1] + base[:, None, None, None]
    change[:, :, groups] = 0
