"""A small export of every task on each backbone and each tokenizer, and awkward requests for them."""

import pickle
import random
import subprocess
from functools import partial
from typing import NamedTuple

import numpy as np
import tensorflow as tf

import xlnet_ernie as xe
from tests.corpus.samples import CHINESE, WORDS, sentencepiece, wordpiece
from tests.models.toy import randomize
from tests.samples import ENCODER
from tests.text.tokenizer_examples import awkward_texts, small_tokenizer, spelling_tokenizer
from xlnet_ernie.models.weights import build_backbone
from xlnet_ernie.runtime.litert.stored import read_litert_model

TOKENIZERS = {
    "sentencepiece": sentencepiece,
    "wordpiece": wordpiece,
    "bytes": spelling_tokenizer,
    "commas": partial(small_tokenizer, "sentencepiece"),  # with the published XLNet's digit-comma pieces
}
MODELS = {
    "classify xlnet sentencepiece": partial(xe.TextClassifier, labels=["否", "a", "b"], max_windows=3),
    "classify ernie wordpiece": partial(xe.TextClassifier, labels=list("abc"), pair=True, multi_label=True),
    "regress xlnet wordpiece": partial(xe.TextRegressor, scale=(3.0, 1.5)),
    "regress ernie commas": partial(xe.TextRegressor, pair=True, max_windows=3),
    "rank xlnet sentencepiece": xe.Ranker,
    "rank ernie wordpiece": xe.Ranker,
    "choice xlnet wordpiece": partial(xe.MultipleChoice, max_windows=2),
    "choice ernie sentencepiece": xe.MultipleChoice,
    "choice xlnet bytes": xe.MultipleChoice,
    "tag xlnet commas": partial(xe.Tagger, labels=["PER", "地点"]),
    "tag ernie wordpiece": partial(xe.Tagger, labels=["PER"]),
    "qa xlnet wordpiece": partial(xe.QuestionAnswerer, abstains=True),
    "qa ernie sentencepiece": xe.QuestionAnswerer,
}

_rng = random.Random(0)
SHORT = [
    *(b"The quiet river builds 2010, under stone.", CHINESE.encode(), b"", b"   ", b"\n", b"\t\r\n\n"),
    *(b"\xff\xfe", b"river \xe4\xb8", b"\xad stone", b"\xed\xa0\x80 \xc0\x80 \xf4\x90\x80\x80 green"),
    *(b"\0", b"a\0b river", bytes(range(32)) + b"\x7f", bytes(range(256))),
    *(text.encode() for text in ("\u0301", " \u0301\u0308 ", "\ufeffriver", "\uffff\U0010ffff stone")),
    *(text.encode() for text in ("[SEP] <sep> [CLS]<cls>", "▁", "``''`", "\ufdfa" * 9, "😀\u200d😀")),
    *(text.encode() for text in awkward_texts(12)),
]
# Time goes by tokens, so most of each text is in a script of which a whole word is one unknown token.
LONG = [
    " ".join([*_rng.choices(WORDS, k=300), *("я" * _rng.randint(50, 150) for _ in range(1200))])[
        :100_000
    ].encode(),
    "".join(_rng.choices([*CHINESE, *WORDS], k=600)).center(100_000, "я").encode(),
    *(b" " * 100_000, "\u0301".encode() * 100_000, b"\xff" * 100_000),
]
TEXTS = SHORT + LONG


class Case(NamedTuple):
    requests: dict
    outputs: dict  # of the model in memory, with the keys of `requests`
    stock_outputs: dict  # of its export, in graph mode under the stock libraries
    warmed: list  # the signatures that the warm-up file called, under the stock libraries


def run_cases(names, folder, stock_side):
    job, outputs = {}, {}
    for name in names:
        model = build(name)
        version, requests = xe.export(model, folder / name), requests_for(model)
        assert bool(read_litert_model(version)) != bool(model.litert_obstacle()), (
            f"{name} lost its LiteRT model"
        )
        job[name] = str(version), requests
        outputs[name] = {key: in_memory(model, key[0], inputs) for key, inputs in requests.items()}
    (folder / "job").write_bytes(pickle.dumps(job))
    subprocess.run([*stock_side, "run", folder / "job", folder / "result"], check=True)
    stock = pickle.loads((folder / "result").read_bytes())
    return {name: Case(job[name][1], outputs[name], *stock[name]) for name in names}


def build(name):
    _, backbone, tokenizer = name.split()
    tokenizer = TOKENIZERS[tokenizer]()
    config = xe.EncoderConfig.of_size(backbone, "tiny", tokenizer.vocab_size, **ENCODER | {"layers": 1})
    model = MODELS[name](randomize(build_backbone(config)), tokenizer, max_length=48)
    randomize(model.head)
    if getattr(model.head, "abstains", False) and not model.ask(["river"], ["quiet stone"])["answer"][0]:
        model.head.none_out.kernel.assign(-model.head.none_out.kernel)  # or it might never answer
    return model


def in_memory(model, signature, inputs):
    tensors = [tf.reshape(tf.constant(list(x.flat), tf.string), x.shape) for x in inputs.values()]
    return {key: values.numpy() for key, values in model.traced(signature)(*tensors).items()}


def requests_for(model):
    """By signature and label: all rows together, each alone, and the shapes with nothing in them.

    Of two inputs, each gets every text, beside another text.
    """
    requests = {}
    for name, signature in model.signatures().items():
        columns = {
            key: np.roll(np.array(TEXTS, object), 7 * place) for place, key in enumerate(signature.inputs)
        }
        for key in signature.lists:
            rows = [
                [text, b"river" * (row % 2), b""][:: 1 if row % 3 else -1]
                for row, text in enumerate(columns[key])
            ]
            columns[key] = np.array(rows, object)
        requests[name, "together"] = columns
        for row in range(len(TEXTS)):
            requests[name, row] = {key: values[row : row + 1] for key, values in columns.items()}
        requests[name, "no rows"] = {key: values[:0] for key, values in columns.items()}
        requests[name, "all empty"] = {key: np.full_like(values[:3], b"") for key, values in columns.items()}
        for key in signature.lists:
            for rows in (0, 3):
                few = {other: values[:rows] for other, values in columns.items()}
                requests[name, f"{rows} rows of width 0"] = few | {key: few[key][:, :0]}
    return requests
