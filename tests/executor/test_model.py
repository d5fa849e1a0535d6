import pickle
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.graphs import BOOL, CASES, FLOAT, INT, const, model, node, placeholder, variable
from tfthaw import errors, load


def table(resource=False):
    m = model(
        *variable("v", np.zeros((4, 2)), resource),
        placeholder("i", (None,), INT),
        placeholder("u", (None, 2)),
        node("add", "ResourceScatterAdd" if resource else "ScatterAdd", "v", "i", "u", dtype=FLOAT),
        node("read", "ReadVariableOp" if resource else "Identity", "v", dtype=FLOAT),
        node("squares", "Square", "read"),
        node("next", "Add", "read", "u"),
        node("store", "AssignVariableOp" if resource else "Assign", "v", "next", dtype=FLOAT),
    )
    m.run("v/Assign")
    return m


@pytest.fixture(params=[False, True], ids=["reference", "resource"])
def stateful(request):
    return table(request.param)


def test_state_lasts_until_reset(stateful):
    for _ in range(2):
        stateful.run("add", {"i": [1, 1], "u": np.ones((2, 2))})
    assert stateful.run("read")[:, 0].tolist() == [0, 4, 0, 0]
    stateful.reset()
    with pytest.raises(errors.StateError, match="'v'"):
        stateful.run("read")


def test_what_was_folded_from_a_variable_follows_its_changes(stateful):
    for step in range(3):
        assert stateful.run("squares")[0, 0] == step**2
        stateful.run("add", {"i": [0], "u": [[1, 1]]})


def test_a_bad_index_is_named_and_changes_nothing(stateful):
    with pytest.raises(errors.BadIndexError, match=r"'add'.*\[2\].*7.*4"):
        stateful.run("add", {"i": [0, 1, 7], "u": np.ones((3, 2))})
    assert not stateful.run("read").any()


def test_results_never_change_afterwards(stateful):
    before = stateful.run("read")
    stateful.run("add", {"i": [0], "u": [[1, 1]]})
    assert not before.any()
    before[:] = 9
    assert stateful.run("read").sum() == 2


def test_concurrent_runs_lose_no_update(stateful):
    def work(worker):
        for _ in range(100):
            stateful.run("^add", {"i": [0, 1, 2, 3], "u": np.ones((4, 2))})
            stateful.run("^store", {"u": np.ones((4, 2))})
            seen = stateful.run("read")
            assert seen.min() == seen.max()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert (stateful.run("read") == 1600).all()


def test_an_assigned_feed_is_not_kept():
    m = model(*variable("v", [0.0]), placeholder("x"), node("set", "Assign", "v", "x"))
    x = np.ones(1, "float32")
    m.run("set", {"x": x})
    x[0] = 5
    assert m.run("v").tolist() == [1]


def test_results_share_memory_with_nothing():
    m = model(
        placeholder("x"),
        const("c", [1, 2]),
        const("shape", [2, 1], INT),
        node("same", "Identity", "x"),
        node("y", "Neg", "x"),
        node("view", "Reshape", "y", "shape"),
    )
    x = np.ones(2, "float32")
    arrays = [x, *m.run(["x", "same", "y", "y", "view", "c"], {"x": x}), *m.run(["y", "c"], {"x": x})]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])


def test_a_scatter_does_not_write_to_its_feed():
    m = model(placeholder("x"), const("i", [[0]], INT), const("u", [5]), node("y", "TensorScatterAdd", "x", "i", "u"))
    x = np.zeros(2, "float32")
    assert m.run("y", {"x": x}).tolist() == [5, 0]
    assert not x.any()


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        ("float32", np.array([0.1]), [np.float32(0.1)]),
        ("float32", np.array([1, 2], ">f4")[::-1], [2, 1]),
        ("int32", [1.0, 2.0], [1, 2]),
        ("uint8", np.array([255]), [255]),
        ("bool", [0, 1], [False, True]),
        ("int64", [], []),
        (object, ["é", b"a\0"], ["é".encode(), b"a\0"]),
        (object, np.array([b"ab"]), [b"ab"]),
    ],
)
def test_feeds_convert(dtype, value, expected):
    result = model(placeholder("x", dtype=np.dtype(dtype))).run("x", {"x": value})
    assert (result.dtype, result.tolist()) == (dtype, expected)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int32", 1.5),
        ("int32", 2**31),
        ("int32", np.nan),
        ("int64", 2.0**63),
        ("int64", 2**70),
        ("int64", np.uint64(2**63)),
        ("uint8", -1),
        ("bool", 2),
        ("float32", 1e39),
        ("float16", 70000),
        ("float32", 1j),
        ("float32", "1"),
        ("float32", None),
        ("float32", [[1], [1, 2]]),
        (object, 1),
    ],
)
def test_a_conversion_that_loses_information_is_an_error(dtype, value):
    with pytest.raises(errors.InputError, match="x:0"):
        model(placeholder("x", dtype=np.dtype(dtype))).run("x", {"x": value})


def test_wrong_feeds_are_explained():
    m = model(placeholder("image", (None, 2)), node("y", "Neg", "image"))
    with pytest.raises(errors.Error, match="did you mean 'image'"):
        m.run("y", {"imgae": [[1, 2]]})
    with pytest.raises(errors.Error, match=r"image:0 must be float32\[\?, 2\].*\[3\]"):
        m.run("y", {"image": [1, 2, 3]})
    with pytest.raises(errors.Error, match="fed twice"):
        m.run("y", {"image": [[1, 2]], "image:0": [[1, 2]]})


def test_calling_uses_node_names_and_signature_keys():
    assert model(placeholder("x"), node("y", "Neg", "x"))(x=2) == {"y": -2}
    m = load(CASES / "keras3_export" / "saved_model")
    inputs = np.load(CASES / "keras3_export" / "inputs.npz")
    (result,) = m(image=inputs["0"], extra=inputs["1"]).values()
    np.testing.assert_allclose(result, np.load(CASES / "keras3_export" / "expected.npz")["0"], 1e-4, 1e-5)


def test_a_signature_key_may_look_like_an_op(tmp_path):
    shutil.copytree(CASES / "keras3_export" / "saved_model", tmp_path, dirs_exist_ok=True)
    stored = tmp_path / "saved_model.pb"
    stored.write_bytes(stored.read_bytes().replace(b"output_0", b"^utput_0"))
    inputs = np.load(CASES / "keras3_export" / "inputs.npz")
    result = load(tmp_path).run("^utput_0", {"image": inputs["0"], "extra": inputs["1"]})
    np.testing.assert_allclose(result, np.load(CASES / "keras3_export" / "expected.npz")["0"], 1e-4, 1e-5)


def test_threads_share_a_model_while_shapes_change():
    m = load(CASES / "dynamic_batch" / "model.pb")
    image, scores = (np.load(CASES / "dynamic_batch" / f"{name}.npz")["0"] for name in ("inputs", "expected"))

    def work(seed):
        rng = np.random.default_rng(seed)
        for _ in range(25):
            rows = rng.integers(0, 3, rng.integers(1, 60))
            np.testing.assert_allclose(m.run("scores", {"image": image[rows]}), scores[rows], 1e-4, 1e-5)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


def endless():
    return model(
        placeholder("x", ()),
        node("enter", "Enter", "x", frame_name="loop"),
        node("merge", "Merge", "enter", "next", N=2),
        node("test", "Equal", "merge", "merge"),
        node("go", "LoopCond", "test", T=BOOL),
        node("switch", "Switch", "merge", "go"),
        node("step", "Neg", "switch:1"),
        node("next", "NextIteration", "step"),
        node("y", "Exit", "switch"),
    )


def test_an_endless_loop_stops_at_its_timeout_and_leaves_the_model_usable():
    m = endless()
    with pytest.raises(errors.LimitError, match="timeout"):
        m.run("y", {"x": 1}, timeout=0.05)
    assert np.isnan(m.run("y", {"x": np.nan}))


def test_an_endless_loop_stops_on_an_interrupt():
    m = endless()
    m.run("y", {"x": np.nan})
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            m.run("y", {"x": 1})
    finally:
        signal.signal(signal.SIGALRM, previous)


def test_a_pickled_model_keeps_its_state():
    folder = CASES / "tf1_variable_scatter_add"
    feeds = dict(zip(["indices", "updates"], np.load(folder / "inputs.npz").values(), strict=True))
    m = load(folder / "model.pb")
    m.run("init")
    m.run("plain", feeds)
    copy = pickle.loads(pickle.dumps(m))
    np.testing.assert_array_equal(copy.run("plain", feeds), m.run("plain", feeds))
