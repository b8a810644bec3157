"""The built-in pre-training tasks, and what is needed to write another."""

from xlnet_ernie.tasks.pretraining.capitalization import Capitalization
from xlnet_ernie.tasks.pretraining.discourse_relation import DiscourseRelation
from xlnet_ernie.tasks.pretraining.ir_relevance import IRRelevance
from xlnet_ernie.tasks.pretraining.knowledge_masking import KnowledgeMasking
from xlnet_ernie.tasks.pretraining.permutation_lm import PermutationLM
from xlnet_ernie.tasks.pretraining.rows import IGNORE, Row
from xlnet_ernie.tasks.pretraining.sentence_distance import SentenceDistance
from xlnet_ernie.tasks.pretraining.sentence_reordering import SentenceReordering
from xlnet_ernie.tasks.pretraining.task import Example, SentenceTask, Targets, TokenTask
from xlnet_ernie.tasks.pretraining.text import Passage, Text
from xlnet_ernie.tasks.pretraining.token_document import TokenDocument

__all__ = [
    "IGNORE",
    "Capitalization",
    "DiscourseRelation",
    "Example",
    "IRRelevance",
    "KnowledgeMasking",
    "Passage",
    "PermutationLM",
    "Row",
    "SentenceDistance",
    "SentenceReordering",
    "SentenceTask",
    "Targets",
    "Text",
    "TokenDocument",
    "TokenTask",
]
