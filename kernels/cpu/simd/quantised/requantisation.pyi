from tfthaw.kernels.dtypes import Array

def can_rescale(largest_sums: Array | int, mantissa: Array, shift: Array) -> bool:
    """Whether a Requantisation is exact for biased sums up to these sizes. All are int64."""

class Requantisation:
    """Gives `clamp(rescale(sums + bias, mantissa, shift), *bounds) + zero_point` as a byte, or as a place in `table`.

    Without a mantissa, it gives the biased sums as int32. `bias` is int64 with an element for each channel, and the
    mantissa and shift broadcast to it.
    """

    def __init__(
        self,
        bias: Array,
        mantissa: Array | None = None,
        shift: Array | int = 0,
        bounds: tuple[int, int] = (0, 0),
        zero_point: int = 0,
        table: Array | None = None,
    ) -> None: ...
