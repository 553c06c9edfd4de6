"""Swapping one term of a sum."""

from whatmatters.arrays import Floats, Ints
from whatmatters.kernels.jit import kernel
from whatmatters.kernels.simd.scalar import pointer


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
