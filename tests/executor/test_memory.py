import itertools
import weakref

import numpy as np
import pytest

import tfthaw
from tfthaw.executor.planning.code import Code
from tfthaw.executor.planning.instructions import Call, Fork, Join, Jump, Label
from tfthaw.executor.planning.memory import plan_memory
from tfthaw.executor.runtime.arithmetic import calculate
from tfthaw.graph import guards, sizes
from tfthaw.graph.ir import Origin
from tfthaw.graph.resources import Resources
from tfthaw.graph.types import TensorType

N, M = sizes.new_size(), sizes.new_size()
HINTS = {N.symbol: 10, M.symbol: 20}


def buffers_of(lengths):
    code = Code(Resources(), HINTS)
    code.axes(TensorType(np.dtype("uint8"), (N, M)))
    return code, [code.kernel_output(TensorType(np.dtype("uint8"), (length,))) for length in lengths]


def step(inputs, output):
    return Call(print, inputs, [output], False, Origin())


def registers_at(code, n, m):
    registers = list(code.sizes.initial)
    registers[code.sizes.symbols[N.symbol]], registers[code.sizes.symbols[M.symbol]] = n, m
    for arithmetic, target, a, b in code.sizes.prologue:
        registers[target] = calculate(arithmetic, registers[a], registers[b])
    return registers


def overlap(a, b, registers):
    (first, length), (second, other) = ((registers[each.offset], registers[each.nbytes]) for each in (a, b))
    return length and other and first < second + other and second < first + length


@pytest.mark.parametrize("seed", range(20))
def test_buffers_that_are_alive_together_do_not_overlap_at_any_size(seed):
    rng = np.random.default_rng(seed)
    code, buffers = buffers_of([[1, N, M, N * M][rng.integers(4)] * int(rng.integers(1, 100)) for _ in range(60)])
    uses = [rng.integers(max(0, k - 9), k, 2) if k else [] for k in range(60)]
    with guards.assuming(guards.Assumptions(HINTS)):
        layout = plan_memory(
            [step([buffers[j] for j in used], buffers[k]) for k, used in enumerate(uses)], [], code.sizes
        )
    for n, m in [(10, 20), (0, 5), (1000, 1), (3, 700), (500, 500)]:
        registers = registers_at(code, n, m)
        for k, used in enumerate(uses):
            for j in used:
                assert not any(overlap(buffers[j], later, registers) for later in buffers[j + 1 : k + 1])
        assert max(registers[each.offset] + registers[each.nbytes] for each in buffers) <= registers[layout.arena_bytes]
    registers = registers_at(code, 10, 20)
    assert registers[layout.arena_bytes] < sum(registers[each.nbytes] for each in buffers) * 0.6


def test_what_a_loop_reads_from_outside_lasts_the_whole_loop():
    (code, (outer, first, second)), top = buffers_of([64] * 3), Label()
    operations = [step([], outer), top, step([outer], first), step([first], second), Jump([top]), Label()]
    plan_memory(operations, [], code.sizes)
    assert not overlap(outer, second, registers_at(code, 1, 1))


def chain(count):
    return [[k - 1] if k else [] for k in range(count)]


def layers_whose_results_are_kept(wide, kept):
    """Each makes two wide buffers and then a narrow one, and the last step reads all of those."""
    return [wide, wide, kept] * 40 + [1], [*chain(120), range(2, 120, 3)]


def there_and_back(wide, kept):
    """As a gradient does, the way back reads what each layer has kept, and makes wide buffers of its own."""
    return [wide, wide, kept] * 40 + [wide] * 40, chain(120) + [[119 + k, 119 - 3 * k] for k in range(40)]


def u_net(wide, _):
    lengths = [wide * 2 ** (5 - k // 3) for k in range(18)]
    uses = [[k - 1] + [35 - k] * (k > 17 and k % 3 == 0) if k else [] for k in range(36)]
    return lengths + lengths[::-1], uses


def growing_chain(wide, _):
    return [wide * (k + 1) ** 2 for k in range(99)], chain(99)


@pytest.mark.parametrize("graph", [layers_whose_results_are_kept, there_and_back, u_net, growing_chain])
@pytest.mark.parametrize(("wide", "kept"), [(N * 1600, N * 200), (N * N * 8, N * 64), (M * 64, N * 64)])
def test_the_arena_stays_near_the_most_that_is_alive(graph, wide, kept):
    lengths, uses = graph(wide, kept)
    code, buffers = buffers_of(lengths)
    with guards.assuming(guards.Assumptions(HINTS)):
        steps = [step([buffers[j] for j in used], buffer) for used, buffer in zip(uses, buffers, strict=True)]
        layout = plan_memory(steps, [], code.sizes)
    last = {j: k for k, used in enumerate(uses) for j in used}
    for n, m in [(10, 20), (4000, 400_000)]:
        registers = registers_at(code, n, m)
        alive = ([buffers[j] for j in range(k + 1) if last.get(j, j) >= k] for k in range(len(buffers)))
        peak = max(sum(registers[each.nbytes] for each in held) for held in alive)
        assert registers[layout.arena_bytes] / peak < 2.5


def test_code_that_runs_at_once_shares_no_memory_but_reuses_its_own():
    code, (source, *buffers) = buffers_of([6400] * 101)
    halves = buffers[:50], buffers[50:]
    first, second = ([step([a], b) for a, b in itertools.pairwise([source, *half])] for half in halves)
    layout = plan_memory([step([], source), Fork(), *first, Join(), *second, Join()], [], code.sizes)
    registers = registers_at(code, 1, 1)
    assert not any(overlap(a, b, registers) for a, b in itertools.product(*halves))
    assert not any(overlap(source, each, registers) for each in buffers)
    assert registers[layout.arena_bytes] == 5 * 6400


def test_a_large_result_is_overwritten_only_when_no_view_of_it_is_left():
    x = tfthaw.placeholder("float32", (None,), name="x")
    model = tfthaw.build({"y": x[:, None] + np.zeros(4096, np.float32)})

    def run(number, rows=1024):
        return model(np.full(rows, number, np.float32))["y"]

    address = run(0).ctypes.data
    assert run(1).ctypes.data == address
    kept = [run(0), run(1)[5:, 7], memoryview(run(2)), run(3, rows=1100).T, run(4).view(np.int32).view(np.float32)]
    for number in range(5, 12):
        assert (run(number, rows=1024 + number % 2) == number).all()
    assert all((np.asarray(each) == number).all() for number, each in enumerate(kept))


def test_a_large_result_is_freed_after_eight_small_runs():
    x = tfthaw.placeholder("float32", (None,), name="x")
    model = tfthaw.build({"y": x + 1})
    block = weakref.ref(model(np.zeros(1 << 22, np.float32))["y"].base)
    assert block() is not None
    for _ in range(8):
        model([1, 2])
    assert block() is None
