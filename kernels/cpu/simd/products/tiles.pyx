"""The register-tiled, cache-blocked float32 product behind matmul and convolution."""

from libc.math cimport INFINITY

from tfthaw.kernels.cpu.simd.products.epilogue cimport activate
from tfthaw.kernels.cpu.simd.products.packing cimport PANEL, TILE_ROWS, TILE_VECTORS, packed_columns, panel_width
from tfthaw.kernels.cpu.simd.ranges cimport ceil_div, even_step
from tfthaw.kernels.cpu.simd.vectors.vector cimport (
    LANES, accumulate, clamp, exchange, finish_writes, fma, load, load_input, load_up_to, prefetch, splat, store,
    store_up_to, vfloat, zip_halves,
)

cdef enum:
    UNROLL = 4
    ACCUMULATORS = TILE_ROWS * TILE_VECTORS
    CHAINS = 8  # independent sums that keep two multiply-add units of latency 4 busy
    CACHE_LINE = 64
    PREFETCHES = TILE_VECTORS // 2  # in each unrolled turn
    PREFETCH_SPAN = PANEL * 4 * UNROLL // PREFETCHES  # the bytes of weights that a tile reads for each
    CACHED_WEIGHTS = 65536  # numbers: a right side up to this size stays in L2 from one block of rows to the next
    SHALLOW = 96  # a product of no more depth waits for the memory that it writes, unless the next block's is fetched
    MANY_ROWS = 96  # threads divide so many in any case, as the kernels before and after do, and keep them in cache
    FEW_PANELS = 8
    LOAD_BOUND_ROWS = 4  # a product with fewer rows takes as long, waiting for its weights

# out = clamp(rows * weights + bias + addend), for one tile and one block of the depth.
cdef struct Tile:
    const float** rows
    const float* zeros
    Py_ssize_t table_step  # from one tile's rows to the next one's
    Py_ssize_t segments, start, stop  # the part of each segment that is in this block
    const float* weights
    const char* ahead  # weights that will be needed next, fetched a little in each turn
    Py_ssize_t ahead_step
    const float* bias
    const float* addend
    float* out
    Py_ssize_t stride, columns
    Py_ssize_t out_ahead  # how far on in `out` to fetch, or 0
    float low, high


cdef inline void start_sums(const Tile* tile, vfloat* sums, int rows, int vectors, int sets) noexcept nogil:
    cdef vfloat bias = splat(0)
    cdef int r, v
    for v in range(vectors):
        if tile.bias != NULL:
            bias = load_up_to(tile.bias + v * LANES, LANES if v < vectors - 1 else tile.columns - v * LANES)
        for r in range(rows * sets):
            sums[r * vectors + v] = bias if r < rows else splat(0)


cdef inline void add_step(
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
            if rows * vectors > ACCUMULATORS * 2 // 3:
                sums[r * vectors + v] = accumulate(left, right[v], sums[r * vectors + v])
            else:
                sums[r * vectors + v] = fma(left, right[v], sums[r * vectors + v])


cdef inline void write_tile(const Tile* tile, vfloat* sums, int rows, int vectors, Py_ssize_t last) noexcept nogil:
    """`last` is the number of columns in the last vector."""
    cdef int r, v
    if tile.addend != NULL:
        for r in range(rows):
            for v in range(vectors):
                sums[r * vectors + v] = sums[r * vectors + v] + load_up_to(
                    tile.addend + r * tile.stride + v * LANES, LANES if v < vectors - 1 else last
                )
    for r in range(rows):
        for v in range(vectors):
            store_up_to(
                tile.out + r * tile.stride + v * LANES,
                clamp(sums[r * vectors + v], splat(tile.low), splat(tile.high)),
                LANES if v < vectors - 1 else last,
            )


cdef inline bint are_alike(const float** row, int rows) noexcept nogil:
    cdef int r
    for r in range(1, rows):
        if row[r] != row[0]:
            return False
    return True


cdef inline void multiply_tile(Tile* tile, int rows, int vectors) noexcept nogil:
    """`rows` and `vectors` must be constants, so that the sums live in registers."""
    cdef int size = rows * vectors, width = vectors * LANES, i
    # A small tile deals the depth out to several sets of sums, or each multiply-add would wait for the one before.
    cdef int sets = 4 if 4 * size <= CHAINS else 2 if 2 * size <= max(<int>CHAINS, ACCUMULATORS // 2) else 1
    cdef vfloat[ACCUMULATORS] sums
    cdef const float* row[TILE_ROWS]
    cdef const float* weights = tile.weights
    cdef Py_ssize_t segment, k, unrolled_stop = tile.stop - (UNROLL - 1)
    start_sums(tile, sums, rows, vectors, sets)
    for segment in range(tile.segments):
        for i in range(rows):
            row[i] = tile.rows[segment * TILE_ROWS + i]
        if row[0] == tile.zeros and are_alike(row, rows):
            weights += (tile.stop - tile.start) * width
            continue
        k = tile.start
        while k < unrolled_stop:
            for _ in range(PREFETCHES):
                prefetch(tile.ahead)
                tile.ahead += tile.ahead_step
            add_step(sums, row, k, weights, rows, vectors)
            add_step(sums + 1 % sets * size, row, k + 1, weights + width, rows, vectors)
            add_step(sums + 2 % sets * size, row, k + 2, weights + 2 * width, rows, vectors)
            add_step(sums + 3 % sets * size, row, k + 3, weights + 3 * width, rows, vectors)
            k, weights = k + UNROLL, weights + UNROLL * width
        while k < tile.stop:
            add_step(sums, row, k, weights, rows, vectors)
            k, weights = k + 1, weights + width
    for i in range(size):
        if sets == 4:
            sums[i] = sums[i] + (sums[2 * size + i] + sums[3 * size + i])
        if sets > 1:
            sums[i] = sums[i] + sums[size + i]
    if tile.columns == width:
        write_tile(tile, sums, rows, vectors, LANES)
    else:
        write_tile(tile, sums, rows, vectors, tile.columns % <size_t>LANES)


cdef inline void multiply_tiles(Tile* shared, Py_ssize_t count, int rows, int vectors) noexcept nogil:
    cdef Tile tile = shared[0]  # the compiler knows that no store changes a copy
    cdef int r, line
    for _ in range(count):
        if tile.out_ahead:
            for r in range(rows):
                for line from 0 <= line < vectors * LANES by CACHE_LINE // 4:
                    prefetch(tile.out + tile.out_ahead + r * tile.stride + line)
        multiply_tile(&tile, rows, vectors)
        tile.rows += tile.table_step
        tile.out += TILE_ROWS * tile.stride
        tile.addend = shifted(tile.addend, TILE_ROWS * tile.stride)
    shared.rows, shared.out, shared.addend, shared.ahead = tile.rows, tile.out, tile.addend, tile.ahead


cdef inline void multiply_by_height(Tile* tile, Py_ssize_t count, int rows, int vectors) noexcept nogil:
    if rows == 6:
        multiply_tiles(tile, count, 6, vectors)
    elif rows == 5:
        multiply_tiles(tile, count, 5, vectors)
    elif rows == 4:
        multiply_tiles(tile, count, 4, vectors)
    elif rows == 3:
        multiply_tiles(tile, count, 3, vectors)
    elif rows == 2:
        multiply_tiles(tile, count, 2, vectors)
    else:
        multiply_tiles(tile, count, 1, vectors)


# Runs `count` tiles of `rows` rows each, and moves `tile` past them.
ctypedef void (*tile_function)(Tile* tile, Py_ssize_t count, int rows) noexcept nogil


cdef void one_vector(Tile* tile, Py_ssize_t count, int rows) noexcept nogil:
    multiply_by_height(tile, count, rows, 1)


cdef void two_vectors(Tile* tile, Py_ssize_t count, int rows) noexcept nogil:
    multiply_by_height(tile, count, rows, 2)


cdef void three_vectors(Tile* tile, Py_ssize_t count, int rows) noexcept nogil:
    if TILE_VECTORS >= 3:
        multiply_by_height(tile, count, rows, 3)


cdef void four_vectors(Tile* tile, Py_ssize_t count, int rows) noexcept nogil:
    if TILE_VECTORS >= 4:
        multiply_by_height(tile, count, rows, 4)


cdef void one_row(const Tile* first, Py_ssize_t panels, Py_ssize_t panel_size) noexcept nogil:
    """Runs across whole panels, because setting up a call for each would cost as much as its products."""
    cdef Tile tile = first[0]
    tile.columns = PANEL
    for _ in range(panels):
        tile.ahead = <const char*>(tile.weights + panel_size)
        multiply_tile(&tile, 1, TILE_VECTORS)
        tile.weights, tile.out = tile.weights + panel_size, tile.out + PANEL
        tile.bias, tile.addend = shifted(tile.bias, PANEL), shifted(tile.addend, PANEL)


cdef inline vfloat halve_pair(vfloat a, vfloat b) noexcept nogil:
    """Partial sums of `a` in the even lanes, and of `b` in the odd ones."""
    return zip_halves(a, b, False) + zip_halves(a, b, True)


cdef inline void dots(const Tile* tile, float* totals, int rows) noexcept nogil:
    """For a constant number of rows. Each is summed alike, whatever the others."""
    cdef vfloat[TILE_ROWS + 2] sums
    cdef vfloat right
    cdef const float** row = tile.rows
    cdef const float* weights = tile.weights - tile.start
    cdef Py_ssize_t k, rest = (tile.stop - tile.start) % <size_t>LANES, whole = tile.stop - rest
    cdef int r, distance
    for r in range(TILE_ROWS + 2):
        sums[r] = splat(0)
    for _ in range(tile.segments):
        for k from tile.start <= k < whole by LANES:
            for r in range(rows):
                sums[r] = fma(load(row[r] + k), load(weights + k), sums[r])
        if rest:
            right = load_input(weights + whole, rest)
            for r in range(rows):
                sums[r] = fma(load_input(row[r] + whole, rest), right, sums[r])
        row, weights = row + TILE_ROWS, weights + tile.stop - tile.start
    for r from 0 <= r < rows by 4:
        right = halve_pair(halve_pair(sums[r], sums[r + 2]), halve_pair(sums[r + 1], sums[r + 3]))
        for distance in range(1, 3):
            if LANES >> distance >= 4:
                right = right + exchange(right, LANES >> distance)
        store(totals + r, right)


cdef void one_column(Tile* shared, Py_ssize_t count, int rows) noexcept nogil:
    """Dot products, with the lanes along the depth."""
    cdef Tile tile = shared[0]
    cdef float[TILE_ROWS + LANES] totals
    cdef float total, bias = 0 if tile.bias == NULL else tile.bias[0]
    cdef int r
    finish_writes()
    for _ in range(count):
        if rows == TILE_ROWS:
            dots(&tile, totals, TILE_ROWS)
        else:
            for r in range(rows):
                dots(&tile, totals + r, 1)
                tile.rows += 1
            tile.rows -= rows
        for r in range(rows):
            total = totals[r] + bias if tile.addend == NULL else totals[r] + bias + tile.addend[r * tile.stride]
            total = tile.low if total < tile.low else total
            tile.out[r * tile.stride] = tile.high if total > tile.high else total
        tile.out, tile.addend = tile.out + rows * tile.stride, shifted(tile.addend, rows * tile.stride)
        tile.rows += tile.table_step
    shared.rows, shared.out, shared.addend = tile.rows, tile.out, tile.addend


cdef tile_function[5] TILE_FUNCTIONS = [one_column, one_vector, two_vectors, three_vectors, four_vectors]


cdef inline void multiply_columns(
    const Left* left, const float* packed, Py_ssize_t columns, Py_ssize_t first_column, Py_ssize_t end_column,
    const Result* result,
) noexcept nogil:
    cdef Py_ssize_t depth = left.segments * left.length, done = 0, segment = 0, block, column, width
    cdef Py_ssize_t length_step = even_step(left.length, BLOCK_DEPTH)
    cdef Py_ssize_t segment_step = even_step(left.segments, BLOCK_DEPTH // length_step) if left.segments > 1 else 1
    cdef const float* bias = result.finish.bias
    cdef const float* addend = result.residual
    cdef Py_ssize_t whole_tiles = left.rows // TILE_ROWS, other_rows = left.rows % TILE_ROWS
    cdef Tile tile
    tile.table_step, tile.ahead_step, tile.zeros = left.segments * TILE_ROWS, CACHE_LINE, left.zeros
    if whole_tiles * CACHE_LINE > PREFETCH_SPAN:
        tile.ahead_step = ceil_div(PREFETCH_SPAN, whole_tiles)  # the tiles share the fetching of the next block evenly
    tile.out_ahead = left.rows * result.stride if depth <= SHALLOW and whole_tiles > BLOCK_TILES // 2 else 0
    tile.stride, tile.start, tile.low, tile.high = result.stride, 0, -INFINITY, INFINITY
    while True:
        tile.segments = min(segment_step, left.segments - segment)
        tile.stop = min(tile.start + length_step, left.length)
        block = tile.segments * (tile.stop - tile.start)
        if done + block == depth:
            tile.low, tile.high = result.finish.low, result.finish.high
        column = first_column
        while column < end_column:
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
            tile.rows = left.table + segment * TILE_ROWS
            if left.rows == 1 and column + PANEL <= end_column:
                one_row(&tile, (end_column - column) // PANEL, PANEL * depth)
                column = end_column - (end_column - column) % PANEL
                continue
            if whole_tiles:
                TILE_FUNCTIONS[width // LANES](&tile, whole_tiles, TILE_ROWS)
            if other_rows:
                TILE_FUNCTIONS[width // LANES](&tile, 1, other_rows)
            column += PANEL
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


cdef Grid make_grid(
    Py_ssize_t matrices, Py_ssize_t rows, Py_ssize_t depth, Py_ssize_t columns, bint may_cut_panels
) noexcept nogil:
    cdef Grid grid
    cdef Py_ssize_t tiles = ceil_div(rows, TILE_ROWS)
    grid.rows, grid.columns = rows, columns
    # Threads divide the larger side between them and all read the other.
    grid.by_panels = rows < min(columns * (4 if depth * columns > CACHED_WEIGHTS else 1), <Py_ssize_t>MANY_ROWS)
    # Few panels would not come out even, so each is cut into as many ranges of rows as it has vectors.
    cdef bint is_cut = may_cut_panels and tiles >= TILE_VECTORS and matrices * columns < FEW_PANELS * PANEL
    grid.panel_units = TILE_VECTORS if is_cut else 1
    grid.matrix_units = ceil_div(columns * grid.panel_units, PANEL) if grid.by_panels and rows else tiles
    grid.units = matrices * grid.matrix_units if columns else 0
    cdef double weight_vectors = <double>matrices * (depth + UNROLL) * packed_columns(columns) / <double>LANES
    grid.cycles = weight_vectors * max(rows, LOAD_BOUND_ROWS) / 2
    return grid


cdef Py_ssize_t next_piece(const Grid* grid, Py_ssize_t start, Py_ssize_t stop, Piece* piece) noexcept nogil:
    cdef Py_ssize_t unit = start % grid.matrix_units, panel, part, parts, tiles, taken
    piece.matrix = start // grid.matrix_units
    if grid.by_panels:
        panel, part = unit // grid.panel_units, unit % grid.panel_units
        parts = min(grid.panel_units, grid.matrix_units - unit + part)
        taken = min(grid.matrix_units - unit, stop - start)
        piece.row, piece.rows = 0, grid.rows
        if part or taken < parts:
            taken, tiles = min(taken, parts - part), ceil_div(grid.rows, TILE_ROWS)
            piece.row = tiles * part // parts * TILE_ROWS
            piece.rows = tiles * (part + taken) // parts * TILE_ROWS - piece.row
        elif unit + taken < grid.matrix_units:
            taken -= taken % grid.panel_units
        piece.first_column = panel * PANEL
        piece.end_column = min(ceil_div(unit + taken, grid.panel_units) * PANEL, grid.columns)
    else:
        taken = even_step(min(grid.matrix_units - unit, stop - start), BLOCK_TILES)
        piece.row, piece.rows = unit * TILE_ROWS, taken * TILE_ROWS
        piece.first_column, piece.end_column = 0, grid.columns
    piece.rows = min(piece.rows, grid.rows - piece.row)
    return start + taken
