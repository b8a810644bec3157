"""Exports under the stock 2.20 server's own versions of TensorFlow and tensorflow-text."""

import subprocess
from importlib.resources import files

import numpy as np
import pytest

pytestmark = pytest.mark.stock


def test_the_kept_list_of_ops_is_that_of_the_libraries(stock_side):
    listed = subprocess.run([*stock_side, "ops"], check=True, stdout=subprocess.PIPE, text=True).stdout
    kept = files("xlnet_ernie.exporting").joinpath("stock_ops.txt").read_text()
    assert kept.splitlines() == listed.splitlines()


def test_the_warm_up_file_calls_every_signature(cases):
    for name in cases:
        assert sorted(cases[name].warmed) == ["embed", "serving_default"], name


def test_outputs_are_those_of_the_model_in_memory(cases, capsys):
    largest = 0.0
    for name, case in cases.items():
        for key, outputs in case.outputs.items():
            theirs = case.stock_outputs[key]
            assert theirs.keys() == outputs.keys()
            for output, ours in outputs.items():
                found, where = theirs[output], f"{name}: {output} of {key}"
                assert (found.dtype, found.shape) == (ours.dtype, ours.shape), where
                if ours.dtype.kind == "f":
                    np.testing.assert_allclose(found, ours, rtol=0, atol=1e-5, err_msg=where)
                    largest = max(largest, np.abs(found - ours).max(initial=0))
                else:
                    np.testing.assert_array_equal(found, ours, err_msg=where)
    with capsys.disabled():
        requests = sum(len(case.requests) for case in cases.values())
        print(f"\nThe largest difference, over {len(cases)} exports and {requests} requests: {largest:.1e}")
