"""The model types that can be imported and converted, and finding the name map for a model."""

from collections.abc import Iterator
from pathlib import Path

from xlnet_ernie.checkpoints.hugging_face import distilbert, ernie, xlnet
from xlnet_ernie.checkpoints.hugging_face.name_map import Entry, Json, NameMap, choice
from xlnet_ernie.config import EncoderConfig
from xlnet_ernie.errors import FileError, UserError

NAME_MAPS = (xlnet.XLNetNames(), ernie.ErnieNames(), ernie.BertNames(), distilbert.DistilBertNames())
MODEL_TYPES = {names.model_type: names for names in NAME_MAPS}
OPTIONAL = ("pooler.kernel", "pooler.bias", "task_embeddings")  # weights that a stored backbone may lack


def name_maps(config: EncoderConfig) -> list[NameMap]:
    """Those of this backbone's family."""
    return [names for names in NAME_MAPS if names.backbone == config.backbone]


def backbone_entries(config: EncoderConfig) -> Iterator[Entry]:
    """Every weight of the backbone with its shape, without building it."""
    return name_maps(config)[0].weights(config)


def read_config(theirs: Json, path: Path) -> EncoderConfig:
    """Our settings from the contents of the config.json at `path`."""
    try:
        names = MODEL_TYPES[choice(theirs, "model_type", None, *MODEL_TYPES)]
        values = names.read_settings(theirs)
    except UserError as error:
        raise FileError(path, str(error)) from None
    try:
        return EncoderConfig.parse({"backbone": names.backbone, **values})
    except UserError as error:
        key, colon, problem = str(error).partition(":")
        raise FileError(path, f"{names.keys[key][0] if key in names.keys else key}{colon}{problem}") from None
