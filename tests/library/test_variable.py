import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfthaw
from tests import graphs
from tests.graphs import const, node
from tfthaw.errors import BadIndexError, InputError, ShapeError, StateError

RESULTS = {"add": 14, "sub": 2, "mul": 64, "div": 1, "min": 2, "max": 8, "update": 4}  # of 8 with 2 and then 4


@pytest.mark.parametrize("convert", [list, np.int32])
@pytest.mark.parametrize("name", RESULTS)
def test_each_scatter_updates_in_place_and_returns_the_variable(name, convert):
    for method, indices in ((f"scatter_{name}", [1, 1]), (f"scatter_nd_{name}", [[1], [1]])):
        variable = tfthaw.Variable([7, 8])
        assert getattr(variable, method)(convert(indices), convert([2, 4]), use_locking=True) is variable
        assert variable.numpy().tolist() == [7, RESULTS[name]]


def test_dtypes_are_those_of_tensorflow():
    values = ([1.0], [1, 2.0], 1, [2**31], [True], [], np.zeros(1), ["a"], [1j])
    expected = ["float32", "float32", "int32", "int64", "bool", "float32", "float64", "object", "complex128"]
    assert [tfthaw.Variable(value).dtype.name for value in values] == expected
    assert tfthaw.Variable([1], "bfloat16").scatter_add([0], [2]).numpy().tolist() == [3]


def test_no_array_given_or_taken_shares_the_value():
    initial = np.zeros(2)
    variable = tfthaw.Variable(initial)
    own, view = variable.numpy(), np.asarray(variable)
    own += 1
    initial += 2
    variable.scatter_add([0], [5])
    assert (own.tolist(), view.tolist(), variable.numpy().tolist()) == ([1, 1], [0, 0], [5, 0])
    assert not view.flags.writeable
    assert np.array(variable).flags.writeable


def test_updates_reuse_the_memory():
    variable = tfthaw.Variable(np.zeros(1000))
    address = np.asarray(variable).ctypes.data
    variable.scatter_add([0], [1]).scatter_add(np.array([0]), np.ones(1))
    assert np.asarray(variable).ctypes.data == address


def test_a_variable_can_be_its_own_operand():
    variable = tfthaw.Variable([1, 0])
    assert variable.scatter_add(variable, variable).assign(variable).numpy().tolist() == [1, 1]


def test_an_error_changes_nothing():
    variable = tfthaw.Variable([1, 2])
    for error, change in (
        (BadIndexError, lambda: variable.scatter_add(np.array([0, 2]), np.int32([1, 1]))),
        (InputError, lambda: variable.scatter_add([0], [1.5])),
        (InputError, lambda: variable.scatter_div([0, 1], [2, 0])),
        (InputError, lambda: variable.scatter_add([0], [1], use_locking="yes")),
        (ShapeError, lambda: variable.assign([1, 2, 3])),
    ):
        with pytest.raises(error):
            change()
    assert variable.numpy().tolist() == [1, 2]


def test_a_pickled_variable_is_independent():
    variable = tfthaw.Variable([1.0], name="v")
    copied = pickle.loads(pickle.dumps(variable)).scatter_add([0], [1])
    assert (copied.name, copied.numpy()[0], variable.numpy()[0]) == ("v", 2, 1)


def test_eight_threads_lose_nothing():
    variable, indices, ones = tfthaw.Variable(np.zeros(4, np.int64)), np.arange(8000) % 4, np.ones(8000, np.int64)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda k: variable.scatter_add(indices, ones if k % 2 else 1), range(400)))
    assert variable.numpy().tolist() == [400 * 2000] * 4


def counter():
    return graphs.model(
        *graphs.variable("v", np.zeros(20000)),
        const("one", 1),
        node("next", "AddV2", "v", "one"),
        node("step", "Assign", "v", "next"),
    )


def test_a_model_and_its_variables_share_state():
    model = counter()
    variable = model.variables["v"]
    assert variable.shape == (20000,)
    with pytest.raises(StateError):
        variable.scatter_add([0], [1])
    model.run("v/Assign")
    assert model.run("next")[0] == 1  # which takes the variable as a constant
    variable.scatter_add(np.array([0]), np.float32([2]))
    assert model.run("next")[0] == 3
    model.run("step")
    assert variable.numpy()[0] == 3
    with pytest.raises(TypeError):
        model.variables["v"] = variable


def test_a_write_is_not_lost_against_a_run_that_reads_and_assigns():
    model = counter()
    model.run("v/Assign")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: model.variables["v"].scatter_add([0], [1]) if k % 2 else model.run("step"), range(600)))
    assert model.variables["v"].numpy()[:2].tolist() == [600, 300]
