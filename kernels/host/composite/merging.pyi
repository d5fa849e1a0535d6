from tfthaw.kernels.dtypes import Array

def subsequence(part: Array, whole: Array) -> Array | None:
    """The first places at which the rows of `part` come in `whole`, one after another; None if they do not."""

def merge_rows(first: Array, second: Array) -> tuple[Array, Array, int]:
    """Each row's place when two matrices are merged, and the number of places. Equal rows that meet share one."""

def places_in_sum(first: Array, second: Array, merged: Array) -> tuple[Array, Array]:
    """The place in `merged` of each row of two matrices, or -1. All three are walked once, as if they were in order."""

def select_members(
    first: Array, first_splits: Array, second: Array, second_splits: Array, kept: int
) -> tuple[Array, Array]:
    """For each pair of rows of integers, the distinct ones that are kept; and the splits between those sets.

    A member is given as a position in both operands joined. It is kept if `kept` has its bit: bit 1 for those in the
    first row alone, 2 for the second alone, and 3 for both.
    """

def sorted_sets(values: Array, splits: Array) -> Array:
    """Each row sorted. The values are strings or integers, and none repeats within a row."""
