"""XLNet's objective: predict spans in a random order, each token knowing those before it in that order."""

import keras
import numpy as np
from pydantic import Field

from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.errors import UserError
from xlnet_ernie.layers.masks import ORDINARY
from xlnet_ernie.models.heads import VocabularyHead
from xlnet_ernie.models.weights import BACKBONES
from xlnet_ernie.pretraining.tasks.rows import IGNORE, Batch, Drawn, Row, Shape, fill_slots, pack
from xlnet_ernie.pretraining.tasks.spans import LEVELS, Level, choose_spans, choose_word
from xlnet_ernie.pretraining.tasks.task import Task
from xlnet_ernie.pretraining.tasks.text import Passage, Random, Text


class PermutationLM(Task):
    """Permutation language modelling.

    With memory, a row is `reused | A SEP B SEP CLS`, and the task's next batch goes on where `reused`
    ended. B follows A half of the time and is other text otherwise; without `two_segments` there is no B.
    `rate` is the share of tokens to predict. `perm_size` permutes within blocks of that size only.
    With `bi_data`, every second row reads its text backwards. Of short texts, a row holds just one.

    The sampler departs from XLNet's original on purpose:

    - A span is up to `max_words` whole words, a phrase or an entity, as was the stated intent, not pieces.
    - Targets are drawn at each read, so that a corpus is prepared once for any settings.
    - `rate` alone sets their number, and SEP and CLS are never drawn, so that no slot is wasted.
    - No `<eod>` separates documents, since BERT's vocabularies have none.
    - The corpus is a ring, a random B comes from all of it, and odd rows are the reversed ones. So any
      number of steps and any batch size will do.
    - On backbones other than xlnet every position sees SEP and CLS, since their weights lean on them.
    """

    name = "permutation_lm"
    predicts_tokens = True
    uses_memory = True

    rate: float = Field(1 / 6, gt=0, le=0.5)
    levels: tuple[Level, ...] = Field(LEVELS, min_length=1)
    max_words: int = Field(5, gt=0)
    perm_size: int | None = Field(None, gt=0)
    two_segments: bool = True
    bi_data: bool = False

    def make_head(self, config: EncoderConfig) -> keras.Layer:
        if self.bi_data and not config.relative:
            raise UserError("bi_data needs relative positions, which only the xlnet backbone has")
        return VocabularyHead(config, transform=BACKBONES[config.backbone].lm_transform)

    def draw(self, text: Text, shape: Shape, rows: int, seed: int, step: int, row: int) -> Drawn:
        backward, rng = self.bi_data and row % 2 == 1, self._random(seed, step, row)
        if shape.apart:
            part = text.random_excerpt(rng, shape.room(1))
            laid_out = pack([part[::-1] if backward else part], shape, text.tokenizer.special)
        else:
            total = text.split.token_count
            origin = int(np.random.default_rng(seed).integers(total))
            travelled = step * (shape.reuse_len or shape.room(2))
            start = origin + row * total // rows + (-travelled if backward else travelled)
            laid_out = self._read(text, shape, start, backward, rng)
        return Drawn(self._permuted(laid_out, shape, backward, rng), [laid_out])

    def _read(self, text: Text, shape: Shape, start: int, backward: bool, rng: Random) -> Row:
        def read(start: int, length: int) -> Passage:
            return text.ring(start - length, length)[::-1] if backward else text.ring(start, length)

        if not self.two_segments:
            return pack([read(start, shape.room(1))], shape, text.tokenizer.special)
        whole = read(start, shape.room(2))
        later = np.maximum(whole.source[1:], whole.source[:-1])  # of each two neighbours, in reading order
        starts = text.split.sentence_starts
        cuts = np.flatnonzero(starts[np.searchsorted(starts, later)] == later) + 1
        cuts = cuts[cuts > shape.reuse_len]
        cut = int(rng.choice(cuts) if len(cuts) else rng.integers(shape.reuse_len + 1, len(whole)))
        second = whole[cut:]
        if rng.random() < 0.5:
            second = read(text.offset(text.random_sentence(rng)), len(second))
        return pack([whole[:cut], second], shape, text.tokenizer.special)

    def _permuted(self, row: Row, shape: Shape, backward: bool, rng: Random) -> Batch:
        slots = max(round(self.rate * shape.length), 1)
        wanted = max(round(self.rate * row.size), 1)
        reused_slots = -(-wanted * shape.reuse_len // shape.length)
        reading = slice(None, None, -1 if backward else 1)  # word boundaries are marked in reading order
        is_target, ranks = np.zeros(shape.length, bool), np.zeros(shape.length, np.int32)
        for part, budget in (
            (slice(shape.reuse_len), reused_slots),
            (slice(shape.reuse_len, None), wanted - reused_slots),
        ):
            flags, is_text = row.flags[part][reading], row.is_text[part][reading]
            if size := len(flags):
                chosen = choose_spans(flags, is_text, budget, self.levels, self.max_words, rng)
                if shape.apart and not chosen.any():
                    chosen = choose_word(flags, is_text, slots, rng)
                is_target[part] = chosen[reading]
                ranks[part] = local_permutation(size, min(self.perm_size or size, size), rng)
        # A text on its own sees its SEP and CLS, as it will in every later task.
        permuted = BACKBONES[shape.backbone].permutes_special_tokens and not shape.apart
        ordered = is_target | ~row.is_text if permuted else is_target
        targets, labels = fill_slots(np.where(is_target, row.ids, IGNORE), slots)
        inputs = {**row.inputs(), "targets": targets, "ranks": np.where(ordered, ranks, ORDINARY)}
        if self.bi_data:
            inputs["backward"] = np.array(backward)
        return Batch(inputs, {self.name: labels})


def local_permutation(length: int, block: int, rng: Random) -> np.ndarray:
    """Ranks [length]. Blocks stay in order from left to right, and share one permutation."""
    blocks, offsets = np.divmod(np.arange(length), block)
    return blocks * block + rng.permutation(block)[offsets]
