"""A compiled function gives eager's results or raises, whatever happens around its ops."""

import copy
import itertools
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpu_tensor as gt
from gpu_tensor.core import recording
from gpu_tensor.fusion import schedule, tape
from tests.runtime.test_errors import interrupted


def numbers(device, dtype=gt.float32):
    return gt.arange(128, device=device).reshape(8, 16).to(dtype)


def same_as_eager(function, device):
    """Each run gets a tensor of its own, which must end the same too."""
    given = numbers(device), numbers(device)
    wanted, got = function(given[0]), gt.compile(function)(given[1])
    gt.testing.assert_close(got, wanted, rtol=0, atol=0)
    gt.testing.assert_close(given[1], given[0], rtol=0, atol=0)
    assert not recording.recordings


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result(timeout=30)


WRITES = {
    "in place": lambda x: x.add_(1),
    "in place from a view of itself": lambda x: x.add_(x[0]),
    "in place in another shape": lambda x: x.view(2, 64).T.mul_(3),
    "fill": lambda x: x.zero_(),
    "through a view": lambda x: x.T[3].zero_(),
    "assignment": lambda x: x.__setitem__(x > 9, 0),
    "copy": lambda x: x.copy_(x + 1),
    "out": lambda x: gt.add(x, 1, out=x),
    "out of a reduction": lambda x: gt.sum(x.clone(), 0, out=x[0]),
    "scatter": lambda x: x.scatter_(1, gt.zeros_like(x, dtype=gt.int64)[:, :1], 7.0),
    "new shape": lambda x: x.unsqueeze_(0),
    "new data": lambda x: setattr(x, "data", x + 1),
    "in another thread": lambda x: in_thread(x.zero_),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("is_pending", [False, True])
def test_a_write_changes_only_later_reads(device, write, is_pending):
    def function(x):
        x = x + 1 if is_pending else x
        before = x * 2
        write(x)
        return before, x * 2

    same_as_eager(function, device)


def test_a_write_by_numpy_to_memory_that_it_lent():
    def function(x):
        array, results = np.ones((8, 16), np.float32), []
        shared = gt.from_numpy(array)
        for value in (2, 3):
            results += [x * shared, x * shared[0], x * array, gt.tensor(array)]
            array[...] = value
        return results

    same_as_eager(function, "cpu")


@pytest.mark.parametrize("export", [gt.Tensor.numpy, np.asarray, np.from_dlpack])
def test_a_write_by_numpy_to_memory_that_it_borrowed(export):
    if export is np.from_dlpack and not np.from_dlpack(np.ones(1)).flags.writeable:
        pytest.skip("this NumPy imports everything as read-only")

    def function(x):
        first = x * 2
        row = export(x)[1]
        row[0] = -1
        second = x * 2
        row[1] = -1
        return first, second

    same_as_eager(function, "cpu")


def test_a_tensor_fuses_again_once_its_export_is_gone(primitives):
    x, function = numbers("cpu"), gt.compile(lambda x: (x * 2).sum(1))
    array = x.numpy()
    with primitives() as ran:
        function(x)
        del array
        function(x)
    assert [each.op for each in ran] == ["mul", "sum", "mul+sum"]


def test_follows_whatever_changes_between_calls(device):
    state = {"scale": 2, "shift": numbers(device)}

    def function(x, dim):
        return (x * state["scale"] + state["shift"][0, 1]).amax(dim)

    compiled, x = gt.compile(function), numbers(device)
    for change, arguments in [
        (dict, (x, 1)),
        (lambda: state.update(scale=3), (x, 1)),
        (lambda: state["shift"].add_(1), (x, 1)),
        (lambda: state.update(shift=-x), (x, 1)),
        (dict, (x, 0)),
        (dict, (x[1:], 0)),
        (dict, (x.int(), 0)),
        (lambda: state.update(scale=0.5), (x.int(), 0)),
    ]:
        change()
        gt.testing.assert_close(compiled(*arguments), function(*arguments), rtol=0, atol=0)


def test_arguments_may_or_may_not_be_one_tensor(device):
    compiled, x = gt.compile(lambda a, b: a * 2 - b), numbers(device)
    assert gt.equal(compiled(x, x), x)
    assert gt.equal(compiled(x, x + 1), x - 1)
    assert gt.equal(compiled(x[1:], x[:-1]), x[1:] + 16)


def test_results_alias_as_they_do_eagerly(device):
    x = numbers(device)
    same, doubled, row, again = gt.compile(lambda x: (x, (y := x * 2), y[2], x * 2))(x)
    assert same is x
    row.zero_()
    assert doubled[2].sum() == 0
    assert gt.equal(again, x * 2)


LOOKS = [repr, gt.Tensor.tolist, lambda x: x[1, 2].item(), lambda x: bool(x[0, 0])]
LOOKS += [lambda x: (x.device, x.is_cuda, x.dtype, x.shape, x.stride(), x.type(), len(x))]
LOOKS += [lambda x: x[x > 9].tolist(), lambda x: x.view(gt.int32).tolist()]
LOOKS += [lambda x: (isinstance(x, gt.Tensor), type(x).__name__, hasattr(x, "missing"))]
LOOKS += [lambda x: copy.copy(x).tolist(), lambda x: pickle.loads(pickle.dumps(x)).tolist()]
LOOKS += [lambda x: in_thread(lambda: (x[1] + 1).tolist()), lambda x: x.cpu().tolist()]


@pytest.mark.parametrize("look", LOOKS)
def test_a_pending_tensor_looks_like_any_other(device, look):
    x = numbers(device)
    assert gt.compile(lambda x: look((x * 2 + 1).T))(x) == look((x * 2 + 1).T)


def test_a_read_ends_only_its_own_group(device, primitives):
    def function(x):
        doubled = x * 2
        return doubled - (x + 1).sum().item()

    x = numbers(device)
    with primitives() as ran:
        gt.compile(function)(x)
    assert [each.op for each in ran if each.op != "to"] == ["add+sum", "mul+sub"]


def test_random_ops_draw_the_same_numbers_and_new_ones_each_call(device):
    def function(x):
        return x * 0 + gt.rand_like(x) - gt.rand_like(x)

    x, compiled = numbers(device), gt.compile(function)
    gt.manual_seed(1)
    wanted = [function(x), function(x)]
    gt.manual_seed(1)
    gt.testing.assert_close([compiled(x), compiled(x)], wanted, rtol=0, atol=0)


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, index: x.log_softmax(1).gather(1, index),
        lambda x, index: (x + 1).gather(1, index) * 2,
        lambda x, index: (x.gather(1, index), x)[1] + 1,
    ],
    ids=["of a softmax", "between maps", "unused"],
)
def test_a_bad_index_raises(device, pick):
    x, index = numbers(device), gt.full((8, 1), 16, device=device)
    with pytest.raises(IndexError, match="index 16 is out of bounds for size 16"):  # noqa: PT012
        gt.compile(pick)(x, index).tolist()
        gt.cuda.synchronize()
    assert gt.compile(pick)(x, index - 1).isfinite().all()


def test_on_the_cpu_a_bad_value_raises_at_its_own_op():
    @gt.compile
    def function(x):
        with pytest.raises(IndexError):
            (x + 1).gather(1, gt.full((8, 16), 99))
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            (x + 1) // (x * 0)
        return x + 1

    assert function(numbers("cpu", gt.int64)).min() == 1


def test_a_number_that_overflows_raises_at_its_own_op(device):
    @gt.compile
    def function(x):
        pending = x + 1
        with pytest.raises(OverflowError):
            pending + 2**70
        return pending

    assert function(numbers(device, gt.int64)).min() == 1


def test_tensors_that_escape_have_their_values(device):
    kept, x = [], numbers(device)

    def function(x):
        kept.append((x * 2)[1])
        raise ValueError(x + 1)

    with pytest.raises(ValueError) as caught:  # noqa: PT011
        gt.compile(function)(x)
    x.zero_()
    assert gt.equal(kept[0], numbers(device)[1] * 2)
    assert gt.equal(caught.value.args[0], numbers(device) + 1)
    assert type(kept[0]) is gt.Tensor


@pytest.mark.parametrize("stop", [KeyboardInterrupt, SystemExit])
def test_state_survives_an_interrupt(device, stop):
    state = {"w": numbers(device)}

    @gt.compile
    def step():
        state["w"] = state["w"] * 2 + 1
        raise stop

    with pytest.raises(stop):
        step()
    assert not recording.recordings
    assert state["w"].tolist() == (numbers("cpu") * 2 + 1).tolist()


def interrupt_kernels(monkeypatch, times):
    """Returns the list of kernels that were started."""
    started, execute = [], schedule.Run.execute

    def interrupting(run, values):
        started.append(run)
        if len(started) <= times:
            raise KeyboardInterrupt
        execute(run, values)

    monkeypatch.setattr(schedule.Run, "execute", interrupting)
    return started


def test_an_interrupt_does_not_wait_for_a_result_that_nobody_will_see(monkeypatch):
    x, started = numbers("cpu"), interrupt_kernels(monkeypatch, times=1)
    with pytest.raises(KeyboardInterrupt):
        gt.compile(lambda: x * 2)()
    assert len(started) == 1


def test_tensors_left_by_a_second_interrupt_refuse_to_be_read(monkeypatch):
    x, kept = numbers("cpu"), []
    interrupt_kernels(monkeypatch, times=2)
    with pytest.raises(KeyboardInterrupt):
        gt.compile(lambda: kept.append(x * 2))()
    assert not recording.recordings
    for use in (gt.Tensor.tolist, lambda x: x + 1, gt.compile(lambda x: x[0] + 1)):
        with pytest.raises(RuntimeError, match=r"has no values.*KeyboardInterrupt"):
            use(kept[0])


@pytest.mark.parametrize("is_caught_inside", [False, True])
def test_ctrl_c_anywhere_leaves_right_tensors(device, is_caught_inside):
    x, kept = numbers(device), []

    def work():
        doubled = x * 2
        kept.extend([doubled.T.T, doubled.view(16, 8).view(8, 16), doubled[:]])
        kept.append((doubled + 1).sub_(1))
        doubled.sum().item()
        kept.append((doubled + 3).view(8, 16, 1).max(-1).values - 3)

    def attempt(call):
        was_interrupted = interrupted(work if is_caught_inside else gt.compile(work), call)
        assert len({each.data_ptr() for each in kept[:3]}) <= 1
        while kept:
            assert gt.equal(kept.pop() - x, x)
        return was_interrupted

    gt.compile(work)()
    run = gt.compile(attempt) if is_caught_inside else attempt
    calls = next(call for call in itertools.count() if not run(call))
    assert calls > 30
    assert not recording.recordings
    assert recording.this_thread.tape is None
    assert not recording.this_thread.is_in_kernel


def test_a_failed_kernel_leaves_no_stale_tensor():
    @gt.compile
    def function(x):
        huge = x.expand(2**40, 8, 16) + 1
        later = x + 1
        with pytest.raises(MemoryError):
            huge.tolist()
        x.zero_()
        return later

    with pytest.raises(RuntimeError, match="has no values"):
        function(numbers("cpu")).tolist()


def test_nested_functions_fuse_as_one(device, primitives):
    inner, x = gt.compile(lambda x: x * 2), numbers(device)
    with primitives() as ran:
        gt.compile(lambda x: inner(inner(x)) + 1)(x)
    assert [each.op for each in ran] == ["mul+mul+add"]


def test_threads_share_a_function_and_each_others_tensors():
    posted = [numbers("cpu")] * 4

    @gt.compile
    def function(number):
        posted[number] = numbers("cpu") * 2 - numbers("cpu")
        return (posted[number - 1] + number).sum(1)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(function, [0, 1, 2, 3] * 100, timeout=60))
    for count, result in enumerate(results):
        assert gt.equal(result, (numbers("cpu") + count % 4).sum(1))


def test_a_long_loop_holds_back_a_bounded_amount(device, monkeypatch):
    monkeypatch.setattr(tape, "LARGE_BYTES", 4096)

    @gt.compile
    def function(x):
        drawn = []
        for _ in range(128):
            x = x + 1
            assert len(recording.this_thread.tape.steps) <= tape.MOST_STEPS
        for _ in range(40):
            noise = gt.rand(100, 16, device=device)
            drawn.append(weakref.ref(noise._storage))
            x = x + noise[0] * 0
            assert sum(each() is not None for each in drawn) <= tape.MOST_LARGE_OPERANDS + 1
        return x

    assert gt.equal(function(numbers(device)), numbers(device) + 128)


def test_numbers_make_no_new_schedule():
    compiled, x = gt.compile(lambda x, scale: x * scale + 1), numbers("cpu")
    for scale in range(20):
        compiled(x, scale)
    found = schedule.schedule.cache_info()
    assert (found.currsize, found.hits) == (1, 19)
    assert found.maxsize is not None


def test_serves_as_a_method_and_refuses_what_it_cannot_do():
    class Model:
        @gt.compile
        def forward(self, x, *, scale=2):
            """Scales."""
            return x * scale

    assert Model().forward(gt.ones(()), scale=3) == 3
    assert Model.forward.__doc__ == "Scales."
    with pytest.raises(TypeError, match="mood"):
        gt.compile(abs, mood="max-autotune")
    with pytest.raises(TypeError, match="expected a function"):
        gt.compile(3)
