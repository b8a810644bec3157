"""One row that fails would fail every request that a server had merged with it."""

import numpy as np
import pytest

from tests.stock.cases import MODELS, TEXTS

pytestmark = pytest.mark.stock
every_model = pytest.mark.parametrize("name", MODELS)


@every_model
def test_every_request_gets_a_sound_row_for_each_text(cases, name):
    for key, outputs in cases[name].stock_outputs.items():
        rows = len(next(iter(cases[name].requests[key].values())))
        for output, values in outputs.items():
            assert len(values) == rows, (key, output)
            if values.dtype == object:  # REST can carry no other string
                assert all(x.decode(errors="replace").encode() == x for x in values.flat), (key, output)
            else:
                assert np.isfinite(values).all(), (key, output)


@every_model
@pytest.mark.parametrize("signature", ["serving_default", "embed"])
def test_a_row_ignores_its_neighbours(cases, name, signature):
    outputs = cases[name].stock_outputs
    for output, together in outputs[signature, "together"].items():
        if together.dtype.kind == "f":
            assert np.ptp(together, axis=0).max() > 1e-3  # or any mixing of rows would pass
        for row in range(len(TEXTS)):
            alone, among, where = outputs[signature, row][output][0], together[row], f"{output} of row {row}"
            if together.ndim == 2:  # as wide as the widest row, and blank beyond its own width
                among, rest = np.split(among, [len(alone)])
                assert not any(rest), where
            if together.dtype.kind == "f":
                np.testing.assert_allclose(among, alone, rtol=0, atol=1e-5, err_msg=where)
            else:
                assert np.array_equal(np.array(among, together.dtype), np.array(alone, together.dtype)), where


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("choice")])
def test_a_row_without_options_has_no_choice(cases, name):
    for label in ("all empty", "3 rows of width 0"):
        outputs = cases[name].stock_outputs["serving_default", label]
        assert outputs["choice"].tolist() == [-1] * 3 and not outputs["probabilities"].any()


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("qa")])
def test_an_answer_is_the_stretch_of_its_context_that_it_claims(cases, name):
    key = "serving_default", "together"
    contexts, outputs = cases[name].requests[key]["context"], cases[name].stock_outputs[key]
    assert any(outputs["answer"])
    for context, *found in zip(contexts, outputs["answer"], outputs["start"], outputs["end"], strict=True):
        answer, start, end = found
        assert answer.decode() == context.decode(errors="replace")[start:end], context[:50]


@pytest.mark.parametrize("name", [name for name in MODELS if name.startswith("tag")])
def test_entities_lie_within_their_texts(cases, name):
    outputs = cases[name].stock_outputs["serving_default", "together"]
    assert outputs["count"].max() > 10
    for text, count, starts, ends in zip(TEXTS, *map(outputs.get, ("count", "starts", "ends")), strict=True):
        assert (starts[:count] < ends[:count]).all(), text[:50]
        assert ends.max() <= len(text.decode(errors="replace")), text[:50]
