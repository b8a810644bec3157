"""Our weights' names and shapes, beside those of Hugging Face's XLNet, ERNIE and BERT.

One table serves both directions, so whatever can be imported can be converted back.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xlnet_ernie.config import EncoderConfig

# What comes before the encoder's names in a file that also has heads, by model type.
PREFIXES = {"xlnet": "transformer.", "ernie": "ernie.", "bert": "bert."}
OUR_KEY = "xlnet_ernie"  # in config.json: what `convert` knew of a fine-tuned model and theirs has no key for
OPTIONAL = ("pooler.kernel", "pooler.bias", "task_embeddings")


class Entry(NamedTuple):
    """One weight. Theirs is ours, transposed if `transposed`, then reshaped to `stored` if that is given."""

    ours: str
    theirs: str
    shape: tuple[int, ...]
    transposed: bool = False
    stored: tuple[int, ...] | None = None

    @property
    def their_shape(self) -> tuple[int, ...]:
        return self.stored or (self.shape[::-1] if self.transposed else self.shape)

    def to_ours(self, tensor: np.ndarray) -> np.ndarray:
        tensor = tensor.reshape(self.shape[::-1]).T if self.transposed else tensor.reshape(self.shape)
        return np.require(tensor, requirements=["C", "W"])

    def to_theirs(self, weight: np.ndarray) -> np.ndarray:
        return (weight.T if self.transposed else weight).reshape(self.their_shape)


class HeadMap(NamedTuple):
    """A head that both sides have. A fine-tuned one is known by the class that saved it, `architecture`."""

    task: str
    backbone: str
    architecture: str  # the name of transformers' class, after XLNet, Ernie or Bert
    entries: Callable[[EncoderConfig, int], list[Entry]]  # from the settings and the number of labels
    fine_tuned: bool = False
    accepts: Callable[[dict, int], bool] = lambda settings, labels: True  # from config.json and the same
    tied: str | None = None  # their copy of the word table


def backbone_entries(config: EncoderConfig) -> Iterator[Entry]:
    """Every weight of the backbone. One with no counterpart has an empty `theirs`."""
    return _xlnet(config) if config.backbone == "xlnet" else _ernie(config)


def full_name(entry: Entry, model_type: str) -> str:
    """Their name for a backbone's weight, with the prefix. XLNet's pooler belongs to its classifier."""
    in_encoder = not entry.theirs.startswith("sequence_summary.")
    return PREFIXES[model_type] + entry.theirs if in_encoder else entry.theirs


def _dense(ours: str, theirs: str, width: int, units: int) -> list[Entry]:
    return [
        Entry(f"{ours}.kernel", f"{theirs}.weight", (width, units), transposed=True),
        Entry(f"{ours}.bias", f"{theirs}.bias", (units,)),
    ]


def _norm(ours: str, theirs: str, width: int) -> list[Entry]:
    return [
        Entry(f"{ours}.gamma", f"{theirs}.weight", (width,)),
        Entry(f"{ours}.beta", f"{theirs}.bias", (width,)),
    ]


def _xlnet(config: EncoderConfig) -> Iterator[Entry]:
    width, inner, by_head = config.width, config.feed_forward, (config.heads, config.width // config.heads)
    yield Entry("word_embeddings", "word_embedding.weight", (config.vocab_size, width))
    yield Entry("query_embeddings", "mask_emb", (1, width), stored=(1, 1, width))
    yield Entry("task_embeddings", "", (config.task_types, width))
    for index in range(config.layers):
        block, layer = f"blocks.{index}", f"layer.{index}"
        ours, theirs = f"{block}.streams.attention", f"{layer}.rel_attn"
        for name, letter in {"query": "q", "key": "k", "value": "v", "position": "r", "out": "o"}.items():
            kernel = f"{ours}.{name}.kernel"
            yield Entry(kernel, f"{theirs}.{letter}", (width, width), name == "out", (width, *by_head))
        for name, letter in {"content": "w", "position": "r", "segment": "s"}.items():
            yield Entry(f"{ours}.{name}_bias", f"{theirs}.r_{letter}_bias", by_head)
        yield Entry(f"{ours}.segments", f"{theirs}.seg_embed", (2, *by_head))
        yield from _norm(f"{block}.streams.norm", f"{theirs}.layer_norm", width)
        yield from _dense(f"{block}.expand", f"{layer}.ff.layer_1", width, inner)
        yield from _dense(f"{block}.contract", f"{layer}.ff.layer_2", inner, width)
        yield from _norm(f"{block}.norm", f"{layer}.ff.layer_norm", width)
    yield from _dense("pooler", "sequence_summary.summary", width, width)


def _ernie(config: EncoderConfig) -> Iterator[Entry]:
    width, inner = config.width, config.feed_forward
    for name, table, rows in (
        ("word", "word", config.vocab_size),
        ("position", "position", config.max_positions),
        ("segment", "token_type", config.segment_types),
        ("task", "task_type", config.task_types),
    ):
        yield Entry(f"{name}_embeddings", f"embeddings.{table}_embeddings.weight", (rows, width))
    yield from _norm("norm", "embeddings.LayerNorm", width)
    for index in range(config.layers):
        block, layer = f"blocks.{index}", f"encoder.layer.{index}"
        ours, theirs = f"{block}.streams.attention", f"{layer}.attention"
        for name in ("query", "key", "value"):
            yield from _dense(f"{ours}.{name}", f"{theirs}.self.{name}", width, width)
        yield from _dense(f"{ours}.out", f"{theirs}.output.dense", width, width)
        yield from _norm(f"{block}.streams.norm", f"{theirs}.output.LayerNorm", width)
        yield from _dense(f"{block}.expand", f"{layer}.intermediate.dense", width, inner)
        yield from _dense(f"{block}.contract", f"{layer}.output.dense", inner, width)
        yield from _norm(f"{block}.norm", f"{layer}.output.LayerNorm", width)
    yield from _dense("pooler", "pooler.dense", width, width)


def _masked_lm(config: EncoderConfig, _labels: int) -> list[Entry]:
    return [
        *_dense("transform", "cls.predictions.transform.dense", config.width, config.width),
        *_norm("norm", "cls.predictions.transform.LayerNorm", config.width),
        Entry("bias", "cls.predictions.bias", (config.vocab_size,)),
    ]


def _permutation_lm(config: EncoderConfig, _labels: int) -> list[Entry]:
    return [Entry("bias", "lm_loss.bias", (config.vocab_size,))]


def _linear(theirs: str, units: int | None = None) -> Callable[[EncoderConfig, int], list[Entry]]:
    return lambda config, labels: _dense("out", theirs, config.width, units or labels)


def tag_names(types: Sequence[str]) -> tuple[str, ...]:
    """What each output of a tagger's head stands for."""
    return ("O", *(f"{place}-{name}" for name in types for place in "BI"))


def _converted(task: str, backbone: str, architecture: str, theirs: str, units: int | None = None) -> HeadMap:
    """A head that is imported only from a folder that `convert` wrote, where its meaning is known."""

    def accepts(settings: dict, labels: int) -> bool:
        is_ours = isinstance(ours := settings.get(OUR_KEY), dict) and ours.get("task") == task
        return is_ours and (task != "rank" or labels == 1)

    return HeadMap(task, backbone, architecture, _linear(theirs, units), True, accepts)


def _single_label(settings: dict, labels: int) -> bool:
    """A classifier that picks one label, from the CLS token through a dense layer and tanh."""
    summary = {"summary_type": "last", "summary_use_proj": True, "summary_activation": "tanh"}
    return (
        labels > 1
        and settings.get("problem_type") in (None, "single_label_classification")
        and all(settings.get(key, usual) == usual for key, usual in summary.items())
    )


HEADS = (
    _converted("tag", "ernie", "ForTokenClassification", "classifier"),
    _converted("tag", "xlnet", "ForTokenClassification", "classifier"),
    _converted("choice", "ernie", "ForMultipleChoice", "classifier", 1),
    _converted("choice", "xlnet", "ForMultipleChoice", "logits_proj", 1),
    _converted("rank", "ernie", "ForSequenceClassification", "classifier", 1),
    _converted("rank", "xlnet", "ForSequenceClassification", "logits_proj", 1),
    HeadMap("classify", "ernie", "ForSequenceClassification", _linear("classifier"), True, _single_label),
    HeadMap("classify", "xlnet", "ForSequenceClassification", _linear("logits_proj"), True, _single_label),
    HeadMap("knowledge_masking", "ernie", "ForMaskedLM", _masked_lm, tied="cls.predictions.decoder.weight"),
    HeadMap("permutation_lm", "xlnet", "LMHeadModel", _permutation_lm, tied="lm_loss.weight"),
)
