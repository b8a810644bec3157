import random

import pytest
import tensorflow as tf

from xlnet_ernie.runtime.sliding import slide
from xlnet_ernie.text.tokenizer import SpecialIds

SPECIAL = SpecialIds(pad=0, unk=1, cls=2, sep=3, mask=4)


def plain_windows(length, room):
    first, step = 0, room - min(room // 2, 128)
    while first + room < length:
        yield range(first, first + room)
        first += step
    yield range(first, length)


def plain_row(backbone, text, question):
    if backbone == "xlnet":
        return [*text, 3, *([] if question is None else [*question, 3]), 2]
    return [2, *([] if question is None else [*question, 3]), *text, 3]


@pytest.mark.parametrize("backbone", ["xlnet", "ernie"])
@pytest.mark.parametrize(("max_length", "longest_question"), [(5, 1), (12, None), (17, 7), (301, None)])
def test_windows_equal_a_plain_loop(backbone, max_length, longest_question):
    rng = random.Random(max_length)
    lengths = [0, 1, max_length - 2, max_length - 1, *(rng.randrange(4 * max_length) for _ in range(7))]
    texts = [rng.choices(range(100, 200), k=length) for length in lengths]
    questions = [
        longest_question and rng.choices(range(10, 99), k=rng.randint(0, longest_question)) for _ in texts
    ]
    asked = longest_question and tf.ragged.constant(questions, tf.int32)
    windows = slide(tf.ragged.constant(texts, tf.int32), backbone, SPECIAL, max_length, asked)

    expected = [
        (row, plain_row(backbone, [text[at] for at in held], question))
        for row, (text, question) in enumerate(zip(texts, questions, strict=True))
        for held in plain_windows(len(text), max_length - len(plain_row(backbone, [], question)))
    ]
    token_ids = windows.features["token_ids"]
    assert list(zip(windows.rows.numpy().tolist(), token_ids.to_list(), strict=True)) == expected
    pieces = tf.constant([token for text in texts for token in text])
    text_only = [token if token >= 100 else 0 for token in token_ids.values.numpy().tolist()]
    assert windows.spread(pieces, 0).values.numpy().tolist() == text_only

    central = tf.ragged.boolean_mask(windows.sources, windows.central).to_list()
    assert [piece for own in central for piece in own] == list(range(len(pieces)))
    held = [[piece for piece in sources if piece >= 0] for sources in windows.sources.to_list()]

    def surroundings(piece, window):
        return min(piece - window[0], window[-1] - piece)

    for own, window in zip(central, held, strict=True):
        for piece in own[:1] + own[-1:]:
            best = max(surroundings(piece, other) for other in held if piece in other)
            assert surroundings(piece, window) == best
