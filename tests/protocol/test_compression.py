import json

import numpy as np
import pytest
import safetensors.numpy

from fedquorum.errors import RuleError
from fedquorum.protocol.blob_format import blob_of, size_of, vectors_in
from fedquorum.protocol.compression import BLOCK, Compressed, compressed_fields
from fedquorum.protocol.constants import NEW_RUN
from fedquorum.protocol.weights import Layout, Tensor
from tests.support.protocol import weights_of

LENGTH = 70_001


def layout_of(length, precision="float32"):
    return Layout((Tensor(("weight",), (length,), precision, "parameters"),), precision)


@pytest.mark.parametrize("lengths", [(0, 0, 0, 0, 0), (1, 0, 3, 0, 5), (1000, 7, 0, 123_456, 9)])
def test_a_blob_has_the_bytes_that_safetensors_writes(lengths):
    types = {"z": "f4", "a": "f4", "counters": "i8", "codes": "i1", "wide": "f8"}
    pairs = zip(types.items(), lengths, strict=True)
    vectors = {name: np.arange(length).astype(dtype) for (name, dtype), length in pairs}
    blob = blob_of(vectors)
    assert blob == safetensors.numpy.save(vectors)
    assert len(blob) == size_of({name: (each.dtype, len(each)) for name, each in vectors.items()})
    assert all(np.array_equal(vectors[name], each) for name, each in vectors_in(blob).items())


@pytest.mark.parametrize("offsets", [[0, 8], [4, 12]])
def test_vectors_that_overlap_are_refused(offsets):
    entry = {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}
    header = json.dumps({"a": entry, "b": entry | {"data_offsets": offsets}}).encode()
    with pytest.raises(RuleError, match="no readable safetensors"):
        vectors_in(len(header).to_bytes(8, "little") + header + bytes(16))


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_each_number_is_within_half_a_step_of_its_block(precision):
    random, layout = np.random.default_rng(0), layout_of(LENGTH, precision)
    change = random.normal(size=LENGTH) * 10.0 ** (np.arange(LENGTH) // BLOCK % 9 - 6)
    start, end = weights_of(np.zeros(LENGTH), dtype=precision), weights_of(change, dtype=precision)
    blob = Compressed.between(start, end).to_blob()
    assert len(blob) == size_of(compressed_fields(layout)) < 0.26 * 4 * LENGTH
    sent = Compressed.from_blob(blob, layout)
    error = sent.applied(start, NEW_RUN).parameters - change
    for first in range(0, LENGTH, BLOCK):
        block = slice(first, first + BLOCK)
        assert np.abs(error[block]).max() <= 1.001 * np.abs(change[block]).max() / 254
    assert np.linalg.norm(error) == pytest.approx(sent.rounding, rel=0.05)
    assert np.array_equal(sent.change(slice(300, 777)), sent.change(slice(0, LENGTH))[300:777])


@pytest.mark.parametrize("value", [0, 1e-42, 1e-29])
def test_a_tiny_change_is_kept_or_becomes_zero(value):
    start = weights_of([0, 0])
    found = Compressed.between(start, weights_of([value, -value])).applied(start, NEW_RUN)
    np.testing.assert_allclose(found.parameters, [value, -value], atol=1e-28)


@pytest.mark.parametrize(("value", "words"), [(np.nan, "NaN"), (np.inf, "NaN"), (1e6, "beyond")])
def test_a_wild_change_is_refused(value, words):
    with pytest.raises(RuleError, match=words):
        Compressed.between(weights_of([0, 0]), weights_of([1, value])).check(NEW_RUN)


def test_a_committed_change_cannot_be_sent_as_an_update():
    change = Compressed.between(weights_of([0, 0]), weights_of([1, 2])).to_blob("moves")
    with pytest.raises(RuleError, match="wrong tensors"):
        Compressed.from_blob(change, layout_of(2))
