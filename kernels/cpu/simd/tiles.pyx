"""The register-tiled, cache-blocked float32 product behind matmul and convolution."""

from libc.math cimport INFINITY

from tfthaw.kernels.cpu.simd.epilogue cimport activate
from tfthaw.kernels.cpu.simd.packing cimport PANEL, TILE_ROWS, TILE_VECTORS, packed_columns, panel_width
from tfthaw.kernels.cpu.simd.ranges cimport ceil_div, even_step
from tfthaw.kernels.cpu.simd.vector cimport (
    LANES, clamp, fma, lane, load, load_up_to, prefetch, splat, store_up_to, sum_lanes, vfloat,
)

cdef enum:
    UNROLL = 4
    ACCUMULATORS = TILE_ROWS * TILE_VECTORS
    CHAINS = 8  # independent sums that keep two multiply-add units of latency 4 busy
    CACHE_LINE = 64
    PREFETCHES = TILE_VECTORS // 2  # in each unrolled turn
    CACHED_WEIGHTS = 65536  # numbers: a right side up to this size stays in L2 from one block of rows to the next
    LOAD_BOUND_ROWS = 4  # a product with fewer rows takes as long, waiting for its weights

# out = clamp(rows * weights + bias + addend), for one tile and one block of the depth.
cdef struct Tile:
    const float** rows
    Py_ssize_t segments, start, stop  # the part of each segment that is in this block
    const float* weights
    const char* ahead  # weights that will be needed next, fetched a little in each turn
    Py_ssize_t ahead_step
    const float* bias
    const float* addend
    float* out
    Py_ssize_t stride, columns
    float low, high


cdef inline void accumulate(
    vfloat* sums, const float** row, Py_ssize_t k, const float* weights, int rows, int vectors
) noexcept nogil:
    cdef vfloat[TILE_VECTORS] right
    cdef vfloat left
    cdef int r, v
    for v in range(vectors):
        right[v] = load(weights + v * LANES)
    for r in range(rows):
        left = splat(row[r][k])
        for v in range(vectors):
            sums[r * vectors + v] = fma(left, right[v], sums[r * vectors + v])


cdef inline void write_row(const Tile* tile, const vfloat* sums, Py_ssize_t offset, int vectors) noexcept nogil:
    cdef vfloat value
    cdef Py_ssize_t count
    cdef int v
    for v in range(vectors):
        value = sums[v]
        count = LANES if v < vectors - 1 else tile.columns - v * LANES
        if tile.addend != NULL:
            value = value + load_up_to(tile.addend + offset + v * LANES, count)
        store_up_to(tile.out + offset + v * LANES, clamp(value, splat(tile.low), splat(tile.high)), count)


cdef inline void multiply_tile(const Tile* tile, int rows, int vectors) noexcept nogil:
    """`rows` and `vectors` must be constants, so that the sums live in registers."""
    cdef int size = rows * vectors, width = vectors * LANES, i
    # A small tile deals the depth out to several sets of sums, or each multiply-add would wait for the one before.
    cdef int sets = 4 if 4 * size <= CHAINS else 2 if 2 * size <= CHAINS else 1
    cdef vfloat[ACCUMULATORS] sums
    cdef const float* row[TILE_ROWS]
    cdef const float* weights = tile.weights
    cdef const char* ahead = tile.ahead
    cdef Py_ssize_t segment, k, unrolled_stop = tile.stop - (UNROLL - 1)
    for i in range(ACCUMULATORS // 2):
        sums[i] = sums[ACCUMULATORS // 2 + i] = splat(0)
    for segment in range(tile.segments):
        for i in range(rows):
            row[i] = tile.rows[segment * TILE_ROWS + i]
        k = tile.start
        while k < unrolled_stop:
            for i in range(PREFETCHES):
                prefetch(ahead)
                ahead += tile.ahead_step
            accumulate(sums, row, k, weights, rows, vectors)
            accumulate(sums + 1 % sets * size, row, k + 1, weights + width, rows, vectors)
            accumulate(sums + 2 % sets * size, row, k + 2, weights + 2 * width, rows, vectors)
            accumulate(sums + 3 % sets * size, row, k + 3, weights + 3 * width, rows, vectors)
            k, weights = k + UNROLL, weights + UNROLL * width
        while k < tile.stop:
            accumulate(sums, row, k, weights, rows, vectors)
            k, weights = k + 1, weights + width
    for i in range(size, sets * size):
        sums[i % size] = sums[i % size] + sums[i]
    write_tile(tile[0], sums, rows, vectors)


cdef inline void write_tile(Tile tile, vfloat* sums, int rows, int vectors) noexcept nogil:
    """It takes a copy of the tile, which the compiler then knows that no store changes."""
    cdef vfloat bias
    cdef int r, v
    if tile.bias != NULL:
        for v in range(vectors):
            bias = load_up_to(tile.bias + v * LANES, LANES if v < vectors - 1 else tile.columns - v * LANES)
            for r in range(rows):
                sums[r * vectors + v] = sums[r * vectors + v] + bias
    for r in range(TILE_ROWS):
        if r < rows:
            write_row(&tile, sums + r * vectors, r * tile.stride, vectors)


cdef inline void multiply_rows(const Tile* tile, Py_ssize_t rows, int vectors) noexcept nogil:
    if rows >= 6:
        multiply_tile(tile, 6, vectors)
    elif rows == 5:
        multiply_tile(tile, 5, vectors)
    elif rows == 4:
        multiply_tile(tile, 4, vectors)
    elif rows == 3:
        multiply_tile(tile, 3, vectors)
    elif rows == 2:
        multiply_tile(tile, 2, vectors)
    else:
        multiply_tile(tile, 1, vectors)


ctypedef void (*tile_function)(const Tile* tile, Py_ssize_t rows) noexcept nogil


cdef void one_vector(const Tile* tile, Py_ssize_t rows) noexcept nogil:
    multiply_rows(tile, rows, 1)


cdef void two_vectors(const Tile* tile, Py_ssize_t rows) noexcept nogil:
    multiply_rows(tile, rows, 2)


cdef void three_vectors(const Tile* tile, Py_ssize_t rows) noexcept nogil:
    if TILE_VECTORS >= 3:
        multiply_rows(tile, rows, 3)


cdef void four_vectors(const Tile* tile, Py_ssize_t rows) noexcept nogil:
    if TILE_VECTORS >= 4:
        multiply_rows(tile, rows, 4)


cdef void one_column(const Tile* tile, Py_ssize_t rows) noexcept nogil:
    """Dot products, with the lanes along the depth."""
    cdef const float* weights
    cdef const float* row
    cdef Py_ssize_t r, segment, k, length = tile.stop - tile.start, paired = length & -(2 * LANES)
    cdef vfloat even, odd, total
    for r in range(min(rows, TILE_ROWS)):
        even = odd = splat(0)
        for segment in range(tile.segments):
            row = tile.rows[segment * TILE_ROWS + r] + tile.start
            weights = tile.weights + segment * length
            for k from 0 <= k < paired by 2 * LANES:
                even = fma(load(row + k), load(weights + k), even)
                odd = fma(load(row + k + LANES), load(weights + k + LANES), odd)
            for k from paired <= k < length by LANES:
                even = fma(load_up_to(row + k, length - k), load_up_to(weights + k, length - k), even)
        total = splat(sum_lanes(even + odd))
        if tile.bias != NULL:
            total = total + splat(tile.bias[0])
        if tile.addend != NULL:
            total = total + splat(tile.addend[r * tile.stride])
        tile.out[r * tile.stride] = lane(clamp(total, splat(tile.low), splat(tile.high)), 0)


cdef tile_function[5] TILE_FUNCTIONS = [one_column, one_vector, two_vectors, three_vectors, four_vectors]


cdef inline void multiply_panel(Tile tile, const Left* left, Py_ssize_t width) noexcept nogil:
    """Run every tile of rows over one block of one panel, each fetching its share of the block at `tile.ahead`."""
    cdef tile_function function = TILE_FUNCTIONS[width // LANES]
    cdef Py_ssize_t row, tiles = ceil_div(left.rows, TILE_ROWS)
    cdef Py_ssize_t fetches = tile.segments * ((tile.stop - tile.start) // UNROLL) * PREFETCHES
    tile.ahead_step = CACHE_LINE
    if tiles > 1:
        tile.ahead_step = min(<Py_ssize_t>CACHE_LINE, ceil_div(PANEL * sizeof(float) * UNROLL // PREFETCHES, tiles))
    for row from 0 <= row < left.rows by TILE_ROWS:
        function(&tile, left.rows - row)
        tile.rows += left.segments * TILE_ROWS
        tile.ahead += fetches * tile.ahead_step
        tile.out += TILE_ROWS * tile.stride
        if tile.addend != NULL:
            tile.addend += TILE_ROWS * tile.stride


cdef inline void multiply_columns(
    const Left* left, const float* packed, Py_ssize_t columns, Py_ssize_t first_column, Py_ssize_t end_column,
    const Result* result,
) noexcept nogil:
    cdef Py_ssize_t depth = left.segments * left.length, done = 0, segment = 0, block, column, width
    cdef Py_ssize_t length_step = even_step(left.length, BLOCK_DEPTH)
    cdef Py_ssize_t segment_step = 1 if left.segments == 1 else even_step(left.segments, BLOCK_DEPTH // length_step)
    cdef const float* bias = result.finish.bias
    cdef const float* addend = result.residual
    cdef Tile tile
    tile.stride, tile.start, tile.low, tile.high = result.stride, 0, -INFINITY, INFINITY
    while True:
        tile.rows = left.table + segment * TILE_ROWS
        tile.segments = min(segment_step, left.segments - segment)
        tile.stop = min(tile.start + length_step, left.length)
        block = tile.segments * (tile.stop - tile.start)
        if done + block == depth:
            tile.low, tile.high = result.finish.low, result.finish.high
        for column from first_column <= column < end_column by PANEL:
            width = panel_width(columns, column)
            tile.weights = packed + column * depth + done * width
            if column + PANEL < end_column:
                tile.ahead = <const char*>(tile.weights + PANEL * depth)
            elif done + block < depth:
                tile.ahead = <const char*>(packed + first_column * depth + (done + block) * PANEL)
            else:
                tile.ahead = <const char*>(tile.weights + block * width)
            tile.columns, tile.out = min(width, columns - column), result.out + column
            tile.bias, tile.addend = shifted(bias, column), shifted(addend, column)
            multiply_panel(tile, left, width)
        done += block
        if done == depth:
            return
        bias, addend, tile.start = NULL, result.out, tile.stop
        if tile.stop == left.length:
            segment, tile.start = segment + tile.segments, 0


cdef void multiply(
    const Left* left, const float* packed, Py_ssize_t columns, Py_ssize_t first_column, Py_ssize_t end_column,
    const Result* result,
) noexcept nogil:
    cdef Py_ssize_t column, end
    for column from first_column <= column < end_column by BLOCK_COLUMNS:
        end = min(column + BLOCK_COLUMNS, end_column)
        multiply_columns(left, packed, columns, column, end, result)
        activate(&result.finish, result.out + column, left.rows, end - column, result.stride)


cdef Grid make_grid(Py_ssize_t matrices, Py_ssize_t rows, Py_ssize_t depth, Py_ssize_t columns) noexcept nogil:
    cdef Grid grid
    cdef Py_ssize_t tiles = ceil_div(rows, TILE_ROWS)
    grid.rows, grid.columns, grid.panels = rows, columns, ceil_div(columns, PANEL)
    # Threads divide the larger side between them and all read the other.
    grid.by_panels = rows < columns * (4 if depth * columns > CACHED_WEIGHTS else 1)
    grid.block_rows = even_step(tiles, BLOCK_TILES) * TILE_ROWS
    grid.matrix_units = ceil_div(rows, grid.block_rows) * grid.panels if grid.by_panels else tiles
    grid.units = matrices * grid.matrix_units if columns else 0
    cdef double weight_vectors = <double>matrices * (depth + UNROLL) * packed_columns(columns) / <double>LANES
    grid.cycles = weight_vectors * max(rows, LOAD_BOUND_ROWS) / 2
    return grid


cdef Py_ssize_t next_piece(const Grid* grid, Py_ssize_t start, Py_ssize_t stop, Piece* piece) noexcept nogil:
    cdef Py_ssize_t unit = start % grid.matrix_units, panel, taken
    piece.matrix = start // grid.matrix_units
    if grid.by_panels:
        panel = unit % grid.panels
        taken = min(grid.panels - panel, stop - start)
        piece.row, piece.rows = unit // grid.panels * grid.block_rows, grid.block_rows
        piece.first_column, piece.end_column = panel * PANEL, min((panel + taken) * PANEL, grid.columns)
    else:
        taken = even_step(min(grid.matrix_units - unit, stop - start), BLOCK_TILES)
        piece.row, piece.rows = unit * TILE_ROWS, taken * TILE_ROWS
        piece.first_column, piece.end_column = 0, grid.columns
    piece.rows = min(piece.rows, grid.rows - piece.row)
    return start + taken
