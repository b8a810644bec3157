"""ERNIE 2.0's token-document relation: does a token come up again in its document?"""

import numpy as np

from xlnet_ernie.pretraining.tasks.rows import IGNORE, Row
from xlnet_ernie.pretraining.tasks.task import Targets, TokenTask
from xlnet_ernie.pretraining.tasks.text import Random, Text


class TokenDocument(TokenTask):
    """Labels a token 1 if it also occurs in a part of its document that the row doesn't show."""

    name = "token_document"
    classes = 2

    def unmet_need(self, text: Text) -> str | None:
        return None if len(text.documents(min_sentences=2)) else "no document has two sentences"

    def targets(self, row: Row, text: Text, rng: Random) -> Targets:
        labels = np.full(len(row.ids), IGNORE)
        left = row.source >= 0
        while left.any():
            sentences = text.sentences(text.document_of(text.sentence_at(row.source[left.argmax()])))
            start, stop = text.offset(sentences.start), text.offset(sentences.stop)
            ids, _ = text.split.tokens(start, stop)
            here = (start <= row.source) & (row.source < stop)
            shown = row.source[here] - start
            elsewhere = np.zeros(text.tokenizer.vocab_size, bool)
            elsewhere[np.delete(ids, shown)] = True
            labels[here] = elsewhere[ids[shown]]
            left &= ~here
        return Targets(labels)
