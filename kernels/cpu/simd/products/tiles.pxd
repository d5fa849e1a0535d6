from tfthaw.kernels.cpu.simd.products.epilogue cimport Finish
from tfthaw.kernels.cpu.simd.products.packing cimport TILE_ROWS

# A block of the left side, BLOCK_ROWS by BLOCK_DEPTH, and one of the result, BLOCK_ROWS by BLOCK_COLUMNS, share L2.
cdef enum:
    BLOCK_TILES = 18
    BLOCK_ROWS = BLOCK_TILES * TILE_ROWS
    BLOCK_DEPTH = 512
    BLOCK_COLUMNS = 512

# Some rows of the left side. Each is `segments` runs of `length` numbers, which need not be adjacent: a convolution
# has one for each tap of its filter. The address of a run is `table[slot(row, segment, segments)]`.
cdef struct Left:
    const float** table
    Py_ssize_t rows, segments, length
    const float* zeros  # a run that adds nothing, or NULL

# Where the product of those rows goes. `out` and `residual` (or NULL) point at column 0, as does the bias.
cdef struct Result:
    float* out
    const float* residual
    Py_ssize_t stride
    Finish finish

# How a stack of products is cut into units of work: tiles of rows, or panels of columns, or some rows of those.
cdef struct Grid:
    Py_ssize_t rows, columns
    bint by_panels
    Py_ssize_t panel_units, matrix_units, units
    double cycles

# At most BLOCK_ROWS rows of one product, and a range of its columns.
cdef struct Piece:
    Py_ssize_t matrix, row, rows, first_column, end_column

# Multiplies by a range of the columns, starting at a panel, of a packed matrix that has `columns` in all.
cdef void multiply(
    const Left* left, const float* packed, Py_ssize_t columns, Py_ssize_t first_column, Py_ssize_t end_column,
    const Result* result,
) noexcept nogil

# Cutting a panel into ranges of rows does not pay if each piece has to pack it.
cdef Grid make_grid(
    Py_ssize_t matrices, Py_ssize_t rows, Py_ssize_t depth, Py_ssize_t columns, bint may_cut_panels
) noexcept nogil

# Finds the piece that starts at unit `start` and ends by `stop`, and returns the unit after it.
cdef Py_ssize_t next_piece(const Grid* grid, Py_ssize_t start, Py_ssize_t stop, Piece* piece) noexcept nogil


cdef inline size_t slot(size_t row, size_t segment, size_t segments) noexcept nogil:
    return (row // TILE_ROWS * segments + segment) * TILE_ROWS + row % TILE_ROWS


cdef inline const float* shifted(const float* optional, Py_ssize_t offset) noexcept nogil:
    return optional if optional == NULL else optional + offset


cdef inline Left plain_rows(
    const float** table, const float* first, Py_ssize_t rows, Py_ssize_t stride, Py_ssize_t length
) noexcept nogil:
    cdef Py_ssize_t row
    for row in range(rows):
        table[row] = first + row * stride
    return Left(table, rows, 1, length, NULL)


cdef inline Result result_at(
    const Finish* finish, char** operands, int inputs, Py_ssize_t offset, Py_ssize_t stride
) noexcept nogil:
    """For a kernel whose `inputs` operands are followed by the residual, if it has one, and the output."""
    cdef const float* residual = <float*>operands[inputs] + offset if finish.has_residual else NULL
    return Result(<float*>operands[inputs + finish.has_residual] + offset, residual, stride, finish[0])
