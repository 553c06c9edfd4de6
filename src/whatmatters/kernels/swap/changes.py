"""Which swaps make a row that the model has to be asked about."""

import numpy as np

from whatmatters.arrays import Ints
from whatmatters.kernels.jit import kernel
from whatmatters.kernels.simd.scalar import choose, pointer


@kernel
def list_changes(
    codes: Ints, donors: Ints, first: int, size: int, pairs: Ints, answer: Ints
) -> int:
    """Append (row, donor) to `pairs`, (2, n), from `size` on, and return the new size.

    `donors` is (rows from `first`, donors), and `codes`, from 0 to their number, are equal where
    two rows' values are. A donor with the row's own value or an earlier donor's is left out.
    `answer`, shaped as `donors`, says where each prediction will be: among the rows' own, followed
    by the pairs'.
    """
    n_rows, n_donors = donors.shape
    code, given, place = pointer(codes), pointer(donors), pointer(answer)
    takers, givers = pointer(pairs[0]), pointer(pairs[1])
    latest = np.zeros(len(codes) + 1, np.int64)  # for each code, where it was last asked about
    for row in range(n_rows):
        own, start = code[first + row], n_rows + size
        for cell in range(row * n_donors, (row + 1) * n_donors):
            value = code[given[cell]]
            takers[size], givers[size] = first + row, given[cell]
            new = (value != own) & (latest[value] < start)
            latest[value] = choose(new, n_rows + size, latest[value])
            size += new
            place[cell] = choose(value == own, row, latest[value])
    return size
