"""Predictions at many points that all the rows share, for small trees.

A landing holds on the runs of sorted points that meet its rule. So it adds a step up and a step
down, whatever the number of points, and a running sum gives each row's curve.
"""

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.jit import kernel
from whatmatters.kernels.pack import Packed
from whatmatters.kernels.simd.scalar import choose, pointer, shifted, short_loop
from whatmatters.kernels.simd.vectors import settle8
from whatmatters.kernels.swap.landings import Landings, Routes, list_landings
from whatmatters.kernels.swap.sweep import Plan, first_node
from whatmatters.kernels.totals.census import Runs, add_runs


@kernel
def sweep_points(
    trees: Packed,
    plan: Plan,
    routes: Routes,
    runs: Runs,
    n_rows: int,
    own: Ints,
    steps: Ints,
    found: Landings,
    scratch: Ints,
) -> None:
    """Add to `own` and to `steps`, (outputs, groups + 1, rows, spots), after `split_all`.

    `scratch` is (nodes of a tree, 2).
    """
    _, n_groups, height, width = steps.shape
    row, rule, amount = pointer(found.row), pointer(found.rule), pointer(found.amount)
    cuts, ends = pointer(runs.cuts), pointer(scratch)
    for t in range(len(plan.bounds) - 1):
        count, output = list_landings(trees, plan, routes, t, n_rows, own, found)
        base, plane = (
            first_node(plan, t),
            shifted(pointer(steps), output * n_groups * height * width),
        )
        # Nearly every rule holds on one run, whose two ends are worth looking up beforehand.
        group, spans = shifted(pointer(routes.group), base), shifted(pointer(runs.spans), 2 * base)
        most = 0
        for node in range(1, first_node(plan, t + 1) - base):
            short_loop()
            first, size = spans[2 * node], spans[2 * node + 1] - spans[2 * node]
            for end in range(2):
                ends[2 * node + end] = group[node] * height * width + choose(
                    size, cuts[first + end], 0
                )
            most = max(most, size)
        if most > 2:
            for i in range(count):
                at = (group[rule[i]] * height + row[i]) * width
                add_runs(plane, at, runs, base + rule[i], amount[i])
            continue
        for i in range(count):
            short_loop()
            up, down, step = ends[2 * rule[i]], ends[2 * rule[i] + 1], amount[i]
            curve = shifted(plane, row[i] * width)
            curve[up] += step
            curve[down] -= step


@kernel
def collect_points(
    own: Ints,
    steps: Ints,
    groups: Ints,
    spots: Ints,
    scaling: tuple[float, float],
    base: Floats,
    out: Floats,
    line: Floats,
) -> None:
    """Write some groups' sums to `out`, (outputs, groups, rows, points), and clear their steps.

    `spots` is each point's place in each group's order, and `line` is scratch for one curve.
    """
    _, n_groups, height, width = steps.shape
    n_outputs, _, n_rows, n_points = out.shape
    sums, curve = pointer(out), pointer(line)
    for k in range(n_outputs):
        for group in groups:
            spot = shifted(pointer(spots), group * n_points)
            for row in range(n_rows):
                step, total = (
                    shifted(pointer(steps), ((k * n_groups + group) * height + row) * width),
                    0,
                )
                for i in range(width):
                    total = step[i] = total + step[i]
                for i in range(0, width, 8):
                    short_loop()
                    settle8(curve, i, step, i, own[k, row], scaling[0], scaling[1], base[k])
                for point in range(n_points):
                    short_loop()
                    sums[point] = curve[spot[point]]
                sums = shifted(sums, n_points)
