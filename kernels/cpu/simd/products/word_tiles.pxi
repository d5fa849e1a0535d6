# The register tile of word_products.pyx, for each kind of word.

cdef extern from "words.h" nogil:
    bint has_vnni "w_has_vnni"()
    bint has_bfloat16 "w_has_bfloat16"()
    int read_word "w_read"(const void* address)
    vint add_pairs "w_add_pairs"(vint a, vint b, vint sum, bint vnni)
    vint add_bfloat16_pairs "w_add_bfloat16_pairs"(vint a, vint b, vint sum)
    vdouble add_doubles "w_add_doubles"(vdouble a, vdouble b, vdouble sum)
    vdouble as_doubles "w_as_doubles"(vfloat value)
    vfloat as_floats "w_as_floats"(vdouble value)

cdef enum Word:
    DOUBLE, INTEGER
    PAIR, VNNI_PAIR  # two int16 that are neighbours along the depth
    BFLOAT16_PAIR

# Rows of words times one panel. Strides are in bytes for the left side, and otherwise in lanes of four bytes.
cdef struct Tiles:
    const char* left
    const float* panel
    float* out
    Py_ssize_t left_stride, panel_stride, out_stride, rows, depth, lanes
    bint adds  # to what is in `out`


cdef inline Py_ssize_t word_size(Word word) noexcept nogil:
    return 8 if word == DOUBLE else 4


cdef inline void multiply_tile(Word word, const Tiles* tiles, Py_ssize_t first, int height, int vectors) noexcept nogil:
    """Rows past the end repeat the last one, and are not stored."""
    cdef vdouble[TILE_ROWS * TILE_VECTORS] reals
    cdef vint[TILE_ROWS * TILE_VECTORS] integers
    cdef vfloat[TILE_VECTORS] right
    cdef const char* rows[TILE_ROWS]
    cdef const float* panel = tiles.panel
    cdef Py_ssize_t last = tiles.lanes - (vectors - 1) * LANES, k, count
    cdef int r, v, i
    cdef float* out
    cdef vfloat total
    for r in range(height):
        rows[r] = tiles.left + min(first + r, tiles.rows - 1) * tiles.left_stride
        for v in range(vectors):
            reals[r * vectors + v], integers[r * vectors + v] = doubles.splat(0), splat_int(0)
    for k in range(tiles.depth):
        for v in range(vectors):
            right[v] = load(panel + v * LANES)
        for r in range(height):
            for v in range(vectors):
                i = r * vectors + v
                if word == DOUBLE:
                    reals[i] = add_doubles(doubles.splat((<const double*>rows[r])[k]), as_doubles(right[v]), reals[i])
                elif word == INTEGER:
                    integers[i] = integers[i] + splat_int(read_word(rows[r] + 4 * k)) * bits(right[v])
                elif word == BFLOAT16_PAIR:
                    integers[i] = add_bfloat16_pairs(splat_int(read_word(rows[r] + 4 * k)), bits(right[v]), integers[i])
                else:
                    integers[i] = add_pairs(
                        splat_int(read_word(rows[r] + 4 * k)), bits(right[v]), integers[i], word == VNNI_PAIR
                    )
        panel += tiles.panel_stride
    cdef vfloat[TILE_ROWS * TILE_VECTORS] sums
    for r in range(height):
        for v in range(vectors):
            i = r * vectors + v
            sums[i] = as_floats(reals[i]) if word == DOUBLE else from_bits(integers[i])
    for r in range(min(height, tiles.rows - first)):
        for v in range(vectors):
            out, count = tiles.out + (first + r) * tiles.out_stride + v * LANES, LANES if v < vectors - 1 else last
            total = sums[r * vectors + v]
            if tiles.adds and word == DOUBLE:
                total = as_floats(as_doubles(total) + as_doubles(load_up_to(out, count)))
            elif tiles.adds and word == BFLOAT16_PAIR:
                total = total + load_up_to(out, count)
            elif tiles.adds:
                total = from_bits(bits(total) + bits(load_up_to(out, count)))
            store_up_to(out, total, count)


cdef inline void multiply_rows(Word word, const Tiles* tiles, int vectors) noexcept nogil:
    cdef Py_ssize_t row = 0
    while row < tiles.rows:
        if tiles.rows - row > 2:
            multiply_tile(word, tiles, row, TILE_ROWS, vectors)
            row += TILE_ROWS
        else:
            multiply_tile(word, tiles, row, 1, vectors)
            row += 1


cdef inline void multiply_words(Word word, Tiles tiles) noexcept nogil:
    """Three vectors go as two and one, which spares the build a tile."""
    cdef Py_ssize_t lanes = tiles.lanes
    if TILE_VECTORS == 4 and lanes > 3 * LANES:
        multiply_rows(word, &tiles, 4)
        return
    if lanes > LANES:
        tiles.lanes = min(lanes, 2 * LANES)
        multiply_rows(word, &tiles, 2)
        tiles.panel, tiles.out, tiles.lanes = tiles.panel + 2 * LANES, tiles.out + 2 * LANES, lanes - 2 * LANES
    if tiles.lanes > 0:
        multiply_rows(word, &tiles, 1)


cdef void multiply_panel(Word word, const Tiles* tiles) noexcept nogil:
    if word == DOUBLE:
        multiply_words(DOUBLE, tiles[0])
    elif word == INTEGER:
        multiply_words(INTEGER, tiles[0])
    elif has_bfloat16() and word == BFLOAT16_PAIR:
        multiply_words(BFLOAT16_PAIR, tiles[0])
    elif has_vnni():
        multiply_words(VNNI_PAIR, tiles[0])
    else:
        multiply_words(PAIR, tiles[0])
