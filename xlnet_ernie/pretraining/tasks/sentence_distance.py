"""ERNIE 2.0's sentence distance: how far apart were these two passages?"""

from xlnet_ernie.pretraining.tasks.task import Example, SentenceTask, one_of
from xlnet_ernie.pretraining.tasks.text import Random, Text


class SentenceDistance(SentenceTask):
    """0: the second passage follows the first. 1: it is from the same document. 2: it is from another.

    All three candidates are cut to one length at which none ends a sentence, so that neither the length nor
    a full stop tells which is shown.
    """

    name = "sentence_distance"
    classes = 3

    def label_name(self, label: int) -> str:
        return ("follows", "same document", "another document")[label]

    def unmet_need(self, text: Text) -> str | None:
        return (
            None if len(text.documents(min_sentences=3)) > 1 else "it needs two documents of three sentences"
        )

    def example(self, text: Text, room: int, rng: Random) -> Example:
        document = text.random_document(rng, min_sentences=3)
        sentences, half = text.sentences(document), room // 2
        following = int(rng.integers(sentences.start + 1, sentences.stop - 1))
        end = text.offset(following)
        start = max(end - half, text.offset(sentences.start))

        used = range(text.sentence_at(start), following + 1)
        distant = int(rng.integers(sentences.start, sentences.stop - len(used)))
        if distant < used.start:
            same_document = text.passage(distant, used.start, half)
        else:
            same_document = text.onwards(distant + len(used), half)
        # Text from a shorter document could only ever have this label, so those are left out here too.
        other = text.sentences(text.random_document(rng, min_sentences=3, outside=document))
        other_document = text.onwards(int(rng.integers(other.start, other.stop)), half)
        candidates = [text.onwards(following, half), same_document, other_document]
        return one_of(text.tokens(start, end), candidates, text, rng)
