from tfthaw.kernels.dtypes import Array

def suppress(
    boxes: Array,
    scores: Array,
    limit: int,
    iou_threshold: float,
    score_threshold: float,
    sigma: float,
    is_stable: bool = True,
    is_half: bool = False,
) -> tuple[Array, Array]: ...
