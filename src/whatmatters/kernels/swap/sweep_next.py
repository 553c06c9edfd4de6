"""Predictions where each row's donors are the rows that follow it, for small trees.

The sweep has already found which of the block's rows meet each rule, so a landing's donors are the
next few bits of that set. A group or a category then costs what a single number does.
"""

from whatmatters.kernels.jit import kernel
from whatmatters.kernels.pack import Packed
from whatmatters.kernels.simd.scalar import bits_from, pointer, shifted, short_loop
from whatmatters.kernels.simd.vectors import ROWS
from whatmatters.kernels.swap.landings import Landings, Routes, list_landings
from whatmatters.kernels.swap.sweep import INSIDE, Plan, first_node
from whatmatters.kernels.swap.walk import Swap, add_change


@kernel
def sweep_next(trees: Packed, plan: Plan, routes: Routes, swap: Swap, found: Landings) -> None:
    """As `sweep_swap`. The block's rows and all their donors lie within `ROWS` keys."""
    _, n_groups, height, lanes = swap.change.shape
    row, rule, amount = pointer(found.row), pointer(found.rule), pointer(found.amount)
    for t in range(len(plan.bounds) - 1):
        count, output = list_landings(trees, plan, routes, t, swap.n_rows, swap.own, found)
        group = shifted(pointer(routes.group), first_node(plan, t))
        change = shifted(pointer(swap.change), output * n_groups * height * lanes)
        for i in range(count):
            short_loop()
            donors = bits_from(pointer(found.by_node), (3 * rule[i] + INSIDE) * ROWS + row[i] + 1)
            add_change(change, (group[rule[i]] * height + row[i]) * lanes, lanes, donors, amount[i])
