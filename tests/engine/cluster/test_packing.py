import gc
import weakref
from concurrent.futures import Future

import numpy as np
import pytest

from stream_dp.engine.cluster.packing import pack, unpack, unpacking
from stream_dp.errors import ShardsRecoveringError


def test_a_small_value_travels_as_bytes_and_comes_back_equal():
    packed = pack(("label", b"raw", np.arange(6).reshape(2, 3).T))
    label, raw, array = unpack(packed)
    assert (type(packed), label, raw, array.tolist()) == (bytes, "label", b"raw", [[0, 3], [1, 4], [2, 5]])


@pytest.mark.parametrize("value", [[np.zeros(2), np.zeros(10**5), np.zeros(2)], lambda: None])
def test_large_arrays_and_nameless_functions_are_left_to_ray(value):
    assert unpack(pack(value)) is value


def test_an_answer_is_unpacked_and_errors_come_through_as_they_were():
    calls, refusal, loss = [Future() for _ in range(3)], ShardsRecoveringError("replaced"), OSError()
    answers = list(map(unpacking, calls))
    calls[0].set_result(pack(b"text"))
    calls[1].set_result(refusal)
    calls[2].set_exception(loss)
    assert (answers[0].result(0), answers[1].result(0), answers[2].exception(0)) == (b"text", refusal, loss)


def test_an_answer_is_freed_with_its_future_and_not_by_a_later_collection():
    call, large = Future(), np.zeros(2**20)
    answer, alive = unpacking(call), weakref.ref(large)
    gc.disable()
    try:
        call.set_result(pack(large))
        assert answer.result() is large
        del call, answer, large
        assert alive() is None
    finally:
        gc.enable()
