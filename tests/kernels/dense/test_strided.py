import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

from tests.kernels.dense.harness import run_all, seeded, sliced
from tfthaw.kernels.cpu.runtime.views import View
from tfthaw.kernels.cpu.simd.strided import StridedCopy

item_sizes = st.sampled_from([4, 1, 2, 8, 16, 3])


def items(shape, size):
    return np.random.default_rng(0).integers(0, 255, (*shape, size), np.uint8).view(f"V{size}")[..., 0]


def check_copy(inputs, views, expected):
    copies = [(operand, source, len(inputs), target) for operand, source, target in views]
    (result,) = run_all(StridedCopy(expected.itemsize, copies), inputs, [expected])
    assert result.tobytes() == expected.tobytes()


@seeded
@given(st.data(), array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=13), item_sizes)
def test_slice_and_transpose(data, shape, size):
    x, axes = items(shape, size), data.draw(st.permutations(range(len(shape))))
    slices = [data.draw(st.just(slice(None)) | st.slices(length)) for length in shape]
    expected = x[(*slices, ...)].transpose(axes)
    check_copy([x], [(0, sliced(View.whole(shape), slices).transposed(axes), View.whole(expected.shape))], expected)


@seeded
@given(st.data(), array_shapes(min_dims=1, max_dims=4, max_side=5), st.sampled_from([48, 130, 2500]), item_sizes)
def test_short_axes_beside_a_long_one(data, shape, length, size):
    shape = data.draw(st.permutations([*shape, length]))
    x, axes = items(shape, size), data.draw(st.permutations(range(len(shape))))
    slices = [data.draw(st.sampled_from([slice(None)] * 3 + [slice(1, None), slice(None, None, -2)])) for _ in shape]
    expected = x[(*slices,)].transpose(axes)
    check_copy([x], [(0, sliced(View.whole(shape), slices).transposed(axes), View.whole(expected.shape))], expected)


@pytest.mark.parametrize("size", [1, 4, 8, 16])
@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1), (1, 0, 2), (1, 2, 0), (2, 0, 1), (2, 1, 0)])
def test_large_transposes(size, axes):
    for shape in (5, 131, 203), (90, 301, 3), (16, 47, 64), (601, 9, 3), (2, 128, 37):
        x = items(shape, size)
        expected = x.transpose(axes)
        check_copy([x], [(0, View.whole(shape).transposed(axes), View.whole(expected.shape))], expected)


@pytest.mark.parametrize("size", [1, 4])
def test_a_tile_of_many_small_matrices(size):
    x = items((37, 53, 24), size)
    expected, shape = np.tile(x, (1, 2, 3)), (37, 2, 53, 3, 24)
    check_copy([x], [(0, View(shape, (53 * 24, 0, 24, 0, 1), 0), View.whole(shape))], expected)


@seeded
@given(
    st.sampled_from([1, 9, 700, 5000]),
    st.lists(st.tuples(st.integers(0, 70), st.integers(0, 3)), min_size=1),
    item_sizes,
)
def test_concat_of_whole_and_broadcast_parts(rows, parts, size):
    inputs = [items([(rows, width), (width,), (rows, 1), ()][kind], size) for width, kind in parts]
    expected = np.hstack([np.broadcast_to(x, (rows, width)) for x, (width, _) in zip(inputs, parts, strict=True)])
    edges = np.cumsum([0] + [width for width, _ in parts])
    targets = [sliced(View.whole(expected.shape), [slice(None), slice(*edges[i : i + 2])]) for i in range(len(parts))]
    check_copy(inputs, [(i, View.whole(x.shape), targets[i]) for i, x in enumerate(inputs)], expected)
