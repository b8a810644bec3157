import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax, softmax

from tests.corpus.samples import sentencepiece, wordpiece
from tests.models.toy import randomize
from tests.samples import checkpoint
from xlnet_ernie.errors import UserError
from xlnet_ernie.finetuning.tasks.qa.scoring import agreement
from xlnet_ernie.finetuning.tasks.qa.spans import (
    Spans,
    best_answers,
    best_spans,
    locate,
    read_contexts,
    window_targets,
)
from xlnet_ernie.finetuning.tasks.qa.task import QuestionAnswerer, unanswerable
from xlnet_ernie.models.weights import get_weights


@pytest.fixture(scope="module")
def head():
    return randomize(QuestionAnswerer.from_pretrained(checkpoint("xlnet")).head)


@pytest.fixture(scope="module")
def windows():
    """States, and passages that are long, short, at the very end, and of one piece. CLS is at 0."""
    positions = np.arange(151)
    passage = np.stack(
        [(positions >= a) & (positions < b) for a, b in [(3, 149), (9, 13), (140, 151), (5, 6)]]
    )
    return np.random.default_rng(0).normal(size=(4, 151, 16)).astype(np.float32), passage


def plain_ends(w, states, passage, start):
    """The log-probability of each end that may follow `start`."""
    ends = [end for end in np.flatnonzero(passage) if 0 <= end - start < 128]
    pairs = np.stack([np.concatenate([states[end], states[start]]) for end in ends])
    x = np.tanh(pairs @ np.concatenate([w["end_dense.kernel"], w["end_given.kernel"]]) + w["end_dense.bias"])
    x = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * w["end_norm.gamma"] + w["end_norm.beta"]
    logits = (x @ w["end_out.kernel"])[:, 0] - np.log(np.array(ends) - start + 1)
    return dict(zip(ends, log_softmax(logits), strict=True))


@pytest.mark.parametrize("share_of_word_edges", [1, 0.5, 0.1])
def test_the_head_and_its_beam_search_equal_plain_loops(head, windows, share_of_word_edges):
    states, passage = windows
    opens, closes = np.random.default_rng(1).random((2, *passage.shape)) < share_of_word_edges
    start_logits, none_logits = head.start_logits(states, passage, np.zeros((4, 1), np.int32))
    spans = best_spans(
        start_logits, lambda at: head.length_logits(states, passage, at), passage, opens, closes
    )

    w = get_weights(head)
    for row, own in enumerate(states):
        eligible = [0, *np.flatnonzero(passage[row])]
        logits = (own[eligible] @ w["start_out.kernel"])[:, 0]
        both = np.concatenate([softmax(logits) @ own[eligible], own[0]])
        none = np.tanh(both @ w["none_dense.kernel"] + w["none_dense.bias"]) @ w["none_out.kernel"]
        np.testing.assert_allclose(none_logits[row], none, atol=1e-4)

        by_start = dict(zip(eligible, log_softmax(logits), strict=True))
        beam = sorted((opens[row, start], by_start[start], start) for start in eligible[1:])[-5:]
        _, *best = max(
            (int(whole) + int(closes[row, end]), score + end_score, start, end)
            for whole, score, start in beam
            for end, end_score in plain_ends(w, own, passage[row], start).items()
        )
        np.testing.assert_allclose([values[row] for values in spans[1:]], best, atol=1e-4)


def test_the_best_window_answers_unless_every_window_abstains():
    contexts = tf.constant(["a b c d e f", "", "北 \uffff京 g h i j".encode() + b"\xff k"])
    reading = read_contexts(tf.constant(["q"] * 3), contexts, wordpiece(), "ernie", 8)
    assert reading.windows.rows.numpy().tolist() == [0, 0, 1, 2, 2, 2]
    ranks = tf.constant([-2, -1, -1e9, -1, -1, -3])
    spans = Spans(ranks, ranks, tf.constant([3.0, 4, 0, 3, 3, 3]), tf.constant([3.0, 6, 0, 5, 3, 3]))

    def answers(none_logits):
        outputs = best_answers(reading, contexts, spans, none_logits)
        texts = [text.decode() for text in outputs["answer"].numpy()]
        return list(zip(texts, *(outputs[name].numpy() for name in ("start", "end", "score")), strict=True))

    sure = pytest.approx(np.exp(-1))
    expected = [("d e f", 6, 11, sure), ("", 0, 0, 1), ("北 \uffff京", 0, 4, sure)]
    assert answers(None) == expected
    expected[2] = ("", 0, 0, pytest.approx(1 / (1 + np.exp(-1))))
    assert answers(tf.constant([-0.1, 4, -1, 2, 1, 3])) == expected


@pytest.mark.parametrize(("backbone", "make"), [("xlnet", sentencepiece), ("ernie", wordpiece)])
def test_windows_with_the_whole_answer_teach_it_and_others_point_at_cls(backbone, make):
    context, tokenizer = "足添蛇 画是这气天的海上欢喜他理处言语然自习学大京北在们我", make()
    answers = ["画是", "他", "们我", None, "气天的海上欢喜他理处言语然自习"]
    reading = read_contexts(tf.constant(["的"] * 5), tf.constant([context] * 5), tokenizer, backbone, 14)
    targets = window_targets(reading, locate([context] * 5, answers, None), tokenizer.special.cls)
    taught = [[] for _ in answers]
    columns = (targets[name].numpy() for name in ("start", "length", "none"))
    ids = reading.windows.features["token_ids"].to_list()
    for row, tokens, start, length, none in zip(reading.windows.rows.numpy(), ids, *columns, strict=True):
        spelled = tokenizer.decode(tokens[start : start + length + 1]).replace(" ", "")
        if row < 3:
            assert bool(none[0]) == (answers[row] not in tokenizer.decode(tokens).replace(" ", ""))
        if none[0]:
            assert (tokens[start], length) == (tokenizer.special.cls, 0)
        else:
            taught[row].append(spelled)
    assert list(map(set, taught[:4])) == [{"画是"}, {"他"}, {"们我"}, set()]
    assert len(taught[4]) == 1 and len(taught[4][0]) >= 5 and answers[4].startswith(taught[4][0])
    assert np.sum(targets["shortened"]) == 1


def test_a_question_is_never_made_unanswerable_by_a_context_that_answers_it():
    contexts = [f"Invoice {n} comes to ${n}00." for n in range(1, 10)]
    places = locate(contexts, [f"${n}00" for n in range(1, 10)], None)
    made = unanswerable(["What is the total?"] * 9, contexts, places, 0)
    assert len(made) == 3 and all(context.endswith("comes to ") for _, context in made)
    made = unanswerable([f"What is the total of {n}?" for n in range(1, 10)], contexts, places, 0)
    assert len(made) == 3 and all(context in contexts and q[-2] not in context for q, context in made)
    assert not unanswerable(["What is the total?"] * 9, contexts, [None, *places[1:]], 0)


def test_an_answer_is_where_it_is_said_to_be_or_else_where_it_first_occurs():
    assert locate(["to be or to go"] * 3, ["to", "to", ""], [9, None, None]) == [(9, 11), (0, 2), None]
    for answers, starts, message in [
        (["two"], None, "'two', is not in its context"),
        (["o"], None, "'o', is not in its context"),
        (["to"], [1], "not at character 1"),
        ([["to"]], None, "not a string"),
        (["to"], [0, 0], "1 questions and 2 starts"),
    ]:
        with pytest.raises(UserError, match=message):
            locate(["to be"], answers, starts)


@pytest.mark.parametrize(
    ("question", "predicted", "answers", "expected"),
    [
        ("Who?", "The  Denver Broncos!", ["Carolina", "denver broncos"], (1, 1)),
        ("Who?", "broncos of denver, denver", ["Denver Broncos", "Denver"], (0, 2 / 3)),
        ("Who?", "theatre", ["atre"], (0, 0)),
        ("Who?", "", [], (1, 1)),
        ("Who?", "Denver", [], (0, 0)),
        ("Who?", "", ["Denver", "."], (0, 0)),
        ("Which grade?", "", ["A"], (0, 0)),
        ("Which grade?", "A", ["A"], (1, 1)),
        ("Who?", "北京", ["北京大学"], (0, 0)),
        ("哪里？", "《北京大学》。", ["北京大学"], (1, 1)),
        ("哪里？", "大学在北京", ["北京大学"], (0, 4 / 9)),  # a run of two, not four characters in common
        ("谁？", "ω-Force", ["光荣和ω-force"], (0, 2 / 5)),
        ("多少？", "1,200.5 km", ["约1,200.5米(km)"], (0, 1 / 4)),
        ("哪里？", "", ["北京"], (0, 0)),
        ("哪里？", "", [], (1, 1)),
    ],
)
def test_answers_are_compared_by_the_rules_of_the_questions_language(question, predicted, answers, expected):
    assert agreement(question, predicted, answers) == pytest.approx(expected)
