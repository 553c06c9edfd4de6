"""Which swaps make a row that the model has to be asked about."""

from whatmatters.arrays import Ints
from whatmatters.kernels.jit import kernel
from whatmatters.kernels.simd.scalar import choose, pointer


@kernel
def list_changes(
    codes: Ints, donors: Ints, first: int, size: int, pairs: Ints, answer: Ints
) -> int:
    """Append (row, donor) to `pairs`, (2, n), from `size` on, and return the new size.

    `donors` is (rows from `first`, donors), and `codes` are equal where two rows' values are. A
    donor with the row's own value or the previous donor's is left out. `answer`, shaped as
    `donors`, says where each prediction will be: among the rows' own, followed by the pairs'.
    """
    n_rows, n_donors = donors.shape
    code, given, place = pointer(codes), pointer(donors), pointer(answer)
    takers, givers = pointer(pairs[0]), pointer(pairs[1])
    for row in range(n_rows):
        own = previous = code[first + row]
        for cell in range(row * n_donors, (row + 1) * n_donors):
            value = code[given[cell]]
            takers[size], givers[size] = first + row, given[cell]
            size += (value != own) & (value != previous)
            place[cell], previous = choose(value == own, row, n_rows + size - 1), value
    return size
