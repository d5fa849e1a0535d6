from tfthaw.kernels.cpu.runtime.views import Size
from tfthaw.kernels.dtypes import Array

class Kernel:
    sizes: tuple[Size, ...]
    overwrites: tuple[int, ...]
    extends: bool
    is_loop: bool
    def recover(self, sizes: tuple[int, ...], *operands: Array) -> None: ...
    def __call__(self, *operands: Array) -> None: ...
