"""XLNet and ERNIE 2.0 on Keras 3. Names are imported when first used, so the command line starts quickly."""

from importlib import import_module
from os import PathLike
from typing import TYPE_CHECKING, Any

from xlnet_ernie.files import as_path
from xlnet_ernie.quiet import quiet_by_default

if TYPE_CHECKING:
    from xlnet_ernie import layers, tasks
    from xlnet_ernie.config import EncoderConfig
    from xlnet_ernie.corpus.source import Corpus
    from xlnet_ernie.errors import UserError
    from xlnet_ernie.exporting.own_model import text_dataset
    from xlnet_ernie.exporting.saved_model import export
    from xlnet_ernie.finetuning.distilling.distiller import Distiller
    from xlnet_ernie.finetuning.head import Head, Mistake
    from xlnet_ernie.finetuning.model import TaskModel
    from xlnet_ernie.finetuning.probe import make_probe
    from xlnet_ernie.finetuning.search.model import SentenceEncoder
    from xlnet_ernie.finetuning.sentence_head import SentenceHead
    from xlnet_ernie.finetuning.tasks.choice import MultipleChoice
    from xlnet_ernie.finetuning.tasks.classify.task import TextClassifier
    from xlnet_ernie.finetuning.tasks.qa.task import QuestionAnswerer
    from xlnet_ernie.finetuning.tasks.rank import Ranker
    from xlnet_ernie.finetuning.tasks.regress import TextRegressor
    from xlnet_ernie.finetuning.tasks.tag.task import Tagger
    from xlnet_ernie.models.ernie import Ernie
    from xlnet_ernie.models.xlnet import XLNet
    from xlnet_ernie.pretraining.pretrainer import Pretrainer
    from xlnet_ernie.runtime.encoder import TextEncoder
    from xlnet_ernie.runtime.language_model import LanguageModel
    from xlnet_ernie.runtime.signature import Signature
    from xlnet_ernie.training.optimizer import optimizer
    from xlnet_ernie.training.probe import Probe
    from xlnet_ernie.training.resuming import Checkpoints
    from xlnet_ernie.training.strategy import choose_strategy

__version__ = "0.2.0"
__all__ = [
    "Checkpoints",
    "Corpus",
    "Distiller",
    "EncoderConfig",
    "Ernie",
    "Head",
    "LanguageModel",
    "Mistake",
    "MultipleChoice",
    "Pretrainer",
    "Probe",
    "QuestionAnswerer",
    "Ranker",
    "SentenceEncoder",
    "SentenceHead",
    "Signature",
    "Tagger",
    "TaskModel",
    "TextClassifier",
    "TextEncoder",
    "TextRegressor",
    "UserError",
    "XLNet",
    "choose_strategy",
    "export",
    "layers",
    "load_keras",
    "make_probe",
    "optimizer",
    "tasks",
    "text_dataset",
]

_HOMES = {
    "Checkpoints": "training.resuming",
    "Corpus": "corpus.source",
    "Distiller": "finetuning.distilling.distiller",
    "EncoderConfig": "config",
    "Ernie": "models.ernie",
    "Head": "finetuning.head",
    "LanguageModel": "runtime.language_model",
    "Mistake": "finetuning.head",
    "MultipleChoice": "finetuning.tasks.choice",
    "Pretrainer": "pretraining.pretrainer",
    "Probe": "training.probe",
    "QuestionAnswerer": "finetuning.tasks.qa.task",
    "Ranker": "finetuning.tasks.rank",
    "SentenceEncoder": "finetuning.search.model",
    "SentenceHead": "finetuning.sentence_head",
    "Signature": "runtime.signature",
    "Tagger": "finetuning.tasks.tag.task",
    "TaskModel": "finetuning.model",
    "TextClassifier": "finetuning.tasks.classify.task",
    "TextEncoder": "runtime.encoder",
    "TextRegressor": "finetuning.tasks.regress",
    "UserError": "errors",
    "XLNet": "models.xlnet",
    "choose_strategy": "training.strategy",
    "export": "exporting.saved_model",
    "make_probe": "finetuning.probe",
    "optimizer": "training.optimizer",
    "text_dataset": "exporting.own_model",
}


def load_keras(path: str | PathLike[str], **options: Any) -> Any:
    """`keras.saving.load_model`, after importing our classes: Keras knows only those that are imported."""
    path = as_path(path)
    for name in (*_HOMES, "layers"):
        __getattr__(name)
    return import_module("keras").saving.load_model(path, **options)


def __getattr__(name: str) -> Any:
    if name in __all__ and name != "UserError":
        quiet_by_default()
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
