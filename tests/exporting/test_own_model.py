import keras
import numpy as np
import pytest

import xlnet_ernie as xe
from tests.finetuning.small import untrained
from tests.samples import TEXTS
from xlnet_ernie.runtime.graph_model import GraphModel

pytestmark = pytest.mark.integration


def test_a_keras_model_around_a_backbone_is_served_as_it_was_trained(tmp_path):
    encoder = xe.TextEncoder.from_pretrained(untrained("xlnet"), max_length=12)
    ids = keras.Input((None,), dtype="int32", name="token_ids")
    mask = keras.Input((None,), dtype="bool", name="padding_mask")
    inputs = {"token_ids": ids, "padding_mask": mask}
    mean = keras.layers.GlobalAveragePooling1D()(encoder.backbone(inputs).hidden, mask=mask)
    logits = keras.layers.Dense(3)(mean)
    model = keras.Model(inputs, {"logits": logits, "best": keras.ops.argmax(logits, axis=1)})

    batch = next(iter(xe.text_dataset(model, encoder.tokenizer, TEXTS, max_length=12)))
    last = np.sum(batch["padding_mask"], axis=1) - 1  # where an xlnet has its CLS
    assert set(batch["token_ids"].numpy()[range(len(TEXTS)), last]) == {encoder.tokenizer.special.cls}
    served = GraphModel(xe.export(model, tmp_path, tokenizer=encoder.tokenizer, max_length=12))
    outputs, expected = served.run("serving_default", {"text": TEXTS}), model(batch)
    np.testing.assert_allclose(outputs["logits"], expected["logits"], atol=1e-5)
    np.testing.assert_array_equal(outputs["best"], expected["best"])
    assert outputs["truncated"].any() and "embed" in served.signature_defs
    assert served.run("serving_default", {"text": []})["logits"].shape == (0, 3)


def test_models_that_cannot_be_served_are_refused(tmp_path):
    tokenizer = untrained("ernie").tokenizer

    def embedding(length):
        layers = [keras.Input((length,), dtype="int32"), keras.layers.Embedding(tokenizer.vocab_size, 2)]
        return keras.Model(layers[0], layers[1](layers[0]))

    for length, options, message in (
        (None, {}, "give its `tokenizer`"),
        (8, {"tokenizer": tokenizer}, r"the shape \(None,\)"),
        (None, {"tokenizer": tokenizer}, "not for each token"),
        (None, {"tokenizer": tokenizer, "int8": True}, "no LiteRT model in int8"),
    ):
        with pytest.raises(xe.UserError, match=message):
            xe.export(embedding(length), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
