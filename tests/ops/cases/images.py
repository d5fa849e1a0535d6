"""Resizes, crops, transforms, colours and non-maximum suppression."""

import itertools

import numpy as np

from tests.ops.table import Data, array, const, op

data = Data(4)
NAN, INF = np.nan, np.inf
COORDINATES = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
# Among them are ratios at which float32 rounding decides the pixel.
SIZES = [((3, 4), (7, 9)), ((9, 7), (4, 3)), ((5, 1), (1, 3)), ((2, 3), (2, 3)), ((14, 2), (46, 1)), ((1, 26), (2, 22))]

CASES = []

for name in ("ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"):
    for attrs in COORDINATES[: 2 if name == "ResizeArea" else 3]:
        for k, (old, new) in enumerate(SIZES):
            batch, channels = (2, 3) if k == 0 else (1, 1 + k % 2)
            images = data(batch, *old, channels)
            case = op(name, images, const(new) if k % 2 else list(new), **attrs)
            CASES.append(case.exactly() if name in ("ResizeBilinear", "ResizeNearestNeighbor") else case)
            if name != "ResizeArea" and k < 4:
                original = const(old) if name == "ResizeNearestNeighbor" else images
                CASES.append(op(name + "Grad", data(batch, *new, channels), original, **attrs))
    CASES += [op(name, data(1, 3, 2, 2, dtype=t), const([2, 5])) for t in ("uint8", "int32", "float16", "float64")]
    CASES += [
        op(name, data(0, 2, 2, 1), const([3, 3])),
        op(name, data(1, 2, 2, 1), [0, 3]).failing(),
        op(name, data(1, 0, 2, 1), [3, 3]).failing(),
        op(name, data(2, 2, 1), [3, 3]).failing(),
        op(name, data(1, 2, 2, 1), [3, 3, 3]).failing(),
    ]
CASES += [
    op("ResizeArea", data(1, 1, 301, 1), const([1, 399])).but(rtol=0, atol=1e-6),
    op("ResizeBilinear", array([1, INF, NAN, 2]).reshape(1, 4, 1, 1), const([9, 1])),
    op("ResizeBilinear", data(1, 2, 2, 1), [3, 3], align_corners=True, half_pixel_centers=True).failing(),
    op("ResizeBilinearGrad", data(1, 4, 4, 1), data(1, 2, 3, 1, dtype="float64")).but(rtol=1e-6, atol=1e-6),
]

for kernel in ("lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"):
    for antialias in (True, False):
        attrs = {"kernel_type": kernel, "antialias": antialias}
        CASES.append(op("ScaleAndTranslate", data(1, 12, 3, 2), const([4, 7]), [1 / 3, 7 / 3], [0.0, 0], **attrs))
    CASES += [
        op("ScaleAndTranslate", data(2, 4, 5, 1, dtype="uint8"), [6, 4], [1.25, 0.5], [1.5, -0.75], kernel_type=kernel),
        op("ScaleAndTranslateGrad", data(1, 6, 3, 2), data(1, 4, 7, 2), [1.5, 0.4], [0.5, 0], kernel_type=kernel),
    ]
CASES.append(op("ScaleAndTranslate", data(1, 2, 2, 1), [2, 2], [0.0, 1], [0.0, 0]).failing())

CROPS = array([[0, 0, 1, 1], [0.1, 0.2, 0.8, 0.7], [0.9, 0.8, 0.2, 0.1], [-0.3, 0.5, 0.6, 1.4], [0.125, 0.5, 0.125, 1]])
SOURCES = [0, 1, 1, 0, 1]
for method in ("bilinear", "nearest"):
    for size, channels in (([3, 4], 3), ([1, 1], 2), ([7, 1], 1)):
        images, gradients = data(2, 5, 6, channels), data(5, *size, channels)
        CASES += [
            op("CropAndResize", images, CROPS, SOURCES, const(size), method=method, extrapolation_value=7).exactly(),
            op("CropAndResizeGradImage", gradients, CROPS, SOURCES, const(images.shape), method=method, T="float32"),
        ]
        CASES += [op("CropAndResizeGradBoxes", gradients, images, CROPS, SOURCES)] * (method == "bilinear")
    CASES += [
        op("CropAndResize", data(2, 4, 4, 1, dtype="uint8"), CROPS, SOURCES, [2, 2], method=method),
        op("CropAndResize", data(2, 4, 4, 1), CROPS[:0], data.indices(1, 0), const([2, 2]), method=method),
        op("CropAndResize", data(1, 4, 4, 1), CROPS, SOURCES, [2, 2], method=method).failing(),
        op("CropAndResize", data(2, 4, 4, 1), CROPS, SOURCES[:2], [2, 2], method=method).failing(),
        op("CropAndResize", data(2, 4, 4, 1), CROPS, SOURCES, [0, 2], method=method).failing(),
        op("CropAndResize", data(1, 4, 4, 1), [[0, 0, NAN, 1]], [0], [2, 2], method=method).failing(),
    ]

TRANSFORMS = array([[0.8, -0.6, -7.5, 0.6, 0.8, 1.25, 0, 0], [3.1, 0.2, -4, -2.3, 2.9, 6, -0.5, 0.125]])
for interpolation in ("NEAREST", "BILINEAR"):
    for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST"):
        attrs = {"interpolation": interpolation, "fill_mode": mode}
        CASES += [
            op("ImageProjectiveTransformV3", data(2, 4, 5, 2), TRANSFORMS, const([5, 12]), 0.5, **attrs),
            op("ImageProjectiveTransformV2", data(2, 1, 4, 1, dtype="uint8"), TRANSFORMS[1:], [3, 4], **attrs),
        ]
CASES.append(op("ImageProjectiveTransformV2", data(3, 2, 2, 1), TRANSFORMS, [2, 2], interpolation="NEAREST").failing())

COLOURS = np.concatenate([data(12, 3, low=0, high=1), np.indices((2, 2, 2)).reshape(3, 8).T], dtype="float32")
for name in ("RGBToHSV", "HSVToRGB"):
    CASES += [op(name, COLOURS), op(name, COLOURS[0].astype("float64")), op(name, data(2, 3, 3)), op(name, data(0, 3))]
    CASES.append(op(name, data(2, 4)).failing())
for name, amounts in {
    "AdjustHue": (0.3, -0.9),
    "AdjustSaturation": (0.4, 3.0),
    "AdjustContrastv2": (0.5, -2.0),
}.items():
    CASES += [
        op(name, COLOURS.reshape(4, 5, 3), amounts[0]),
        op(name, COLOURS.reshape(2, 2, 5, 3), const(amounts[1])),
        op(name, data(2, 3, 3), amounts[0]),
        op(name, COLOURS, amounts[0]).failing(),
    ]


def boxes(*shape):
    """Crowded, with corners in either order."""
    return data(*shape, 4, low=-0.2, high=1.2)


BOXES, SCORES = boxes(40), data(40, low=0, high=1)
TIES = array([[0, 0, 1, 1], [0, 0, 1, 2], [0, 0, 1, 1], [3, 3, 3, 4], [3, 3, 3, 4], [5, 5, 6, 6], [7, 7, 8, 8.0]])
CASES += [
    op("NonMaxSuppression", BOXES, SCORES, 30, iou_threshold=0.2),
    op("NonMaxSuppressionV2", BOXES, SCORES - 0.5, const(100), const(0.1)),
    op("NonMaxSuppressionV2", TIES, [1, 1, 1, 1, 1, NAN, -INF], 9, 0.5),
    op("NonMaxSuppressionV3", TIES, [1, 1, 2, 0.5, 3, INF, 1], 9, 0.0, 0.5),
    op("NonMaxSuppressionV3", BOXES.astype("float16"), SCORES.astype("float16"), 5, 0.3, 0.2),
    op("NonMaxSuppressionV3", BOXES, SCORES, 0, 0.3, 0.2),
    op("NonMaxSuppressionV3", BOXES[:0], SCORES[:0], 3, 0.3, 0.2),
    op("NonMaxSuppressionV3", BOXES, SCORES, 3, 1.5, 0.2).failing(),
    op("NonMaxSuppressionV3", BOXES, SCORES[:3], 3, 0.5, 0.2).failing(),
    op("NonMaxSuppressionV3", BOXES[:, :3], SCORES, 3, 0.5, 0.2).failing(),
    op("NonMaxSuppressionV5", BOXES, SCORES, 3, 0.5, 0.2, -1.0).failing(),
    op("NonMaxSuppressionV5", BOXES, SCORES - 0.5, 40, 0.5, -INF, 0.3),
    op("NonMaxSuppressionWithOverlaps", data(9, 9, low=0, high=1), data(9), 6, 0.7, -1.5),
    op("NonMaxSuppressionWithOverlaps", data(9, 9, low=0, high=1), data(9), 2, 0.9, -1.5),
    op("NonMaxSuppressionWithOverlaps", data(0, 0), data(0), 2, 0.9, -1.5),
    op("NonMaxSuppressionWithOverlaps", data(3, 4), data(3), 2, 0.9, -1.5).failing(),
]
for pad in (False, True):
    CASES.append(op("NonMaxSuppressionV4", BOXES, SCORES, const(30), 0.2, 0.4, pad_to_max_output_size=pad))
    for sigma in (const(0.0), 0.0, 0.1, const(0.5)):
        CASES.append(op("NonMaxSuppressionV5", BOXES, SCORES, 30, 0.2, 0.4, sigma, pad_to_max_output_size=pad))
    for columns in (1, 3):
        inputs = boxes(2, 10, columns), (data.rng.permutation(60).reshape(2, 10, 3) / 64).astype("float32")
        attrs = {"pad_per_class": pad, "clip_boxes": columns == 1}
        CASES += [
            op("CombinedNonMaxSuppression", *inputs, const(3), const(5), 0.3, 0.1, **attrs),
            op("CombinedNonMaxSuppression", *inputs, 4, 20, 0.1, 0.6, **attrs),
        ]
CASES += [
    op("CombinedNonMaxSuppression", boxes(2, 3, 1), data(2, 3, 2), 4, 3, 0.5, 9.0),
    op("CombinedNonMaxSuppression", boxes(2, 3, 2), data(2, 3, 3), 4, 3, 0.5, 0.0).failing(),
    op("CombinedNonMaxSuppression", boxes(2, 3, 1), data(2, 3, 3), 0, 3, 0.5, 0.0).failing(),
]

# One image only: for the later ones of a batch, TensorFlow wrongly reuses rows of the first.
for align, mode, padding in ((False, "REFLECT", "VALID"), (True, "SYMMETRIC", "SAME")):
    inputs = data(1, 3, 4, 2), const([5, 6]), const([[0, 0], [1, 2], [2, 0], [0, 0]]), data(3, 2, 2, 3)
    attrs = {"resize_align_corners": align, "mode": mode, "strides": [1, 2, 1, 1], "padding": padding}
    CASES.append(op("FusedResizeAndPadConv2D", *inputs, **attrs))

for name in ("ExtractGlimpse", "ExtractGlimpseV2"):
    for centered in (False, True):
        for normalized in (False, True):
            offsets = array([[0.3, 0.6], [-0.9, 0.1], [0.95, -0.55], [9, 0]]) * (1 if normalized else 4)
            attrs = {"centered": centered, "normalized": normalized, "uniform_noise": False, "noise": "zero"}
            CASES.append(op(name, data(4, 5, 6, 1), const([3, 2]), offsets, **attrs))
    CASES += [
        op(name, data(1, 6, 6, 2), [2, 3], [[0.0, 0]]),
        op(name, data(1, 2, 2, 2), [4, 4], [[0.0, 0]], uniform_noise=False, noise="gaussian").but(random=True),
        op(name, data(2, 6, 6, 2), [2, 3], [[0.0, 0]]).failing(),
    ]

OBJECTS = array([[[0.1, 0.2, 0.5, 0.9], [0.6, 0.0, 0.9, 0.3]]])
for seed in range(1, 5):
    attrs = {"aspect_ratio_range": [0.5, 2], "area_range": [0.05, 0.3 * seed if seed < 4 else 1], "max_attempts": 9}
    CASES += [
        op("SampleDistortedBoundingBox", [40, 61, 3], OBJECTS, seed=seed, seed2=7, min_object_covered=0.6, **attrs),
        op("SampleDistortedBoundingBoxV2", array([90, 17, 1], "int64"), OBJECTS, 0.2, seed=seed, **attrs),
        op("StatelessSampleDistortedBoundingBox", const([33, 47, 3]), OBJECTS, 0.2 * seed, [seed, 5], **attrs),
    ]
CASES += [
    op("SampleDistortedBoundingBoxV2", [40, 61, 3], OBJECTS[:, :0], 0.5, seed=1, use_image_if_no_bounding_boxes=True),
    op("SampleDistortedBoundingBoxV2", [40, 61, 3], OBJECTS[:, :0], 0.5).failing(),
    op("SampleDistortedBoundingBoxV2", [40, 61, 3], OBJECTS * 2, 0.5).failing(),
]
CASES.append(op("ResizeArea", array([1, np.inf, 2, 3]).reshape(1, 2, 2, 1), const([2, 2])))

ODD_PIXELS = array(list(itertools.product([NAN, INF, -INF, -1, 0.3, 0.8], repeat=3)))[None]
CASES += [op(name, ODD_PIXELS) for name in ("RGBToHSV", "HSVToRGB")]
CASES += [op(name, ODD_PIXELS, 0.3) for name in ("AdjustHue", "AdjustSaturation")]
INFINITE_EDGES = np.where(np.eye(9, dtype=bool), np.inf, data(9, 9)).astype("float32").reshape(9, 9, 1, 1)
for kernel in ("triangle", "lanczos3"):
    CASES += [
        op("ScaleAndTranslate", INFINITE_EDGES, const([size, 1]), [scale, 1], [shift, 0], kernel_type=kernel)
        for size, scale, shift in ((4, 4 / 9, 0.0), (16, 1.5, 1.0))
    ]

# Pairs of boxes whose overlaps lie around a threshold, closer together than float16 can tell apart.
PAIRS = np.float16([[k // 2, 0, k // 2 + 1, 2048 - k // 2 if k % 2 == 0 else 1010] for k in range(64)])
RANKS = np.float16(np.arange(64, 0, -1) / 64)
for threshold in (np.float16(0.4995), np.float16(0.499), 0.4991):
    CASES.append(op("NonMaxSuppressionV3", PAIRS, RANKS, 64, threshold, type(threshold)(0.1)))
CASES.append(op("NonMaxSuppressionV5", PAIRS, RANKS, 64, *np.float16([0.5, 0.1, 0.3])))
