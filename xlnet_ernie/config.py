"""Frozen, validated settings of an encoder, its lineage, the families of backbone, and the four sizes."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from xlnet_ernie.errors import FileError, UserError, suggest

Precision = Literal["float32", "mixed_bfloat16", "mixed_float16"]
SizeName = Literal["tiny", "small", "base", "large"]


class Family(NamedTuple):
    """As much of a family of backbones as it takes to check settings without importing Keras.

    The class in models/NAME.py declares all the rest.
    """

    class_name: str
    relative: bool  # Its positions are distances, so it can have memory, and a row has no longest length.


FAMILIES = {
    "xlnet": Family("XLNet", relative=True),
    "ernie": Family("Ernie", relative=False),
    "distilbert": Family("DistilBert", relative=False),
    "bert_xlmr": Family("BertXlmr", relative=False),
    "xlm_roberta": Family("XlmRoberta", relative=False),
    "mpnet": Family("MPNet", relative=False),
}
DEFAULT_FAMILY = "xlnet"

if TYPE_CHECKING:
    BackboneName = str
else:
    BackboneName = Literal[*FAMILIES]


class Settings(BaseModel):
    """Settings that cannot change, and that turn a wrong key or value into a `UserError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, populate_by_name=True)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise _first_mistake(error, type(self).__name__) from None

    # Without this mark, pydantic would make nested settings through `__init__`, and lose their place.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            keys = [field.alias or name for name, field in cls.model_fields.items()]
            for key in values:
                if key not in keys and key not in cls.model_fields:
                    raise ValueError(f"unknown key {key!r}. {suggest(str(key), keys)}")
        return values

    @classmethod
    def parse(cls, values: object, source: str = "") -> Self:
        """Validate `values`. `source` says where they came from, for the error message."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise _first_mistake(error, source) from None

    def replace(self, **changes: Any) -> Self:
        """A validated copy with some values changed."""
        return self.parse({**self.model_dump(exclude_unset=True), **changes})


def _first_mistake(error: ValidationError, source: str) -> UserError:
    first = error.errors()[0]
    problem = first["msg"].removeprefix("Value error, ")
    if first["type"] not in ("value_error", "missing"):
        problem += f", not {first['input']!r}"
    return UserError(": ".join(filter(None, [source, ".".join(map(str, first["loc"])), problem])))


def check_version(values: dict[str, Any], newest: int, path: str | Path) -> dict[str, Any]:
    """Hand back the content of a stored file, unless a later release wrote it."""
    if isinstance(version := values.get("format_version"), int) and version > newest:
        problem = f"has format version {version}, and this release reads up to {newest}"
        raise FileError(path, f"{problem}. Upgrade xlnet-ernie.")
    return values


class Size(NamedTuple):
    layers: int
    width: int
    heads: int
    length: int
    memory: int
    vocabulary: int
    dropout: float


SIZES: dict[str, Size] = {
    "tiny": Size(layers=2, width=128, heads=2, length=128, memory=64, vocabulary=8_000, dropout=0.0),
    "small": Size(layers=4, width=256, heads=4, length=128, memory=96, vocabulary=8_000, dropout=0.1),
    "base": Size(layers=12, width=768, heads=12, length=512, memory=384, vocabulary=32_000, dropout=0.1),
    "large": Size(layers=24, width=1024, heads=16, length=512, memory=384, vocabulary=32_000, dropout=0.1),
}


class StepData(Settings):
    """What a step learnt from. Exports travel, so it has none of the text, and no path but a last name."""

    role: str
    name: str | None = None
    rows: int | None = None
    sha256: str


class Step(Settings):
    """One training of a model. It holds only what is known at the start, so resuming cannot change it."""

    action: Literal["pretrain", "finetune", "add-classes", "add-head", "distill"]
    start: str | None = None  # a folder's last name or NAME@COMMIT. None: the step before, or random weights
    tasks: tuple[str, ...] = ()
    head: str | None = None
    student: str | None = None  # its shape
    data: tuple[StepData, ...] = ()


class EncoderConfig(Settings):
    """The shape and history of a backbone. `gelu` is the exact form and `gelu_tanh` the approximation.

    `task_types` counts the rows of the task embedding. `max_positions`, `segment_types` and `mask_token_id`
    are for absolute positions. The rest are for xlnet: `mem_len` tokens in memory, distances that stop at
    `clamp_len`, `causal` attention to the left alone, and with `same_length` to equally many keys.
    """

    UNCOMPARED: ClassVar[set[str]] = {"lineage", "loaded_from"}  # Training changes nothing but these.

    backbone: BackboneName
    vocab_size: int = Field(gt=0)
    layers: int = Field(gt=0)
    width: int = Field(gt=0)
    heads: int = Field(gt=0)
    feed_forward: int = Field(gt=0)
    activation: Literal["gelu", "gelu_tanh", "relu", "silu"] = "gelu"
    norm_epsilon: float = Field(default=1e-12, gt=0)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    attention_dropout: float = Field(default=0.1, ge=0, lt=1)
    initializer_range: float = Field(default=0.02, gt=0)
    task_types: int = Field(default=1, gt=0)
    # The hub model that the weights began as, NAME@COMMIT. Here it follows them through all later training.
    origin: str | None = None
    lineage: tuple[Step, ...] = ()  # the oldest first
    loaded_from: str | None = Field(default=None, exclude=True)  # the next step's `start`. It is not stored.

    # With absolute positions only
    max_positions: int = Field(default=512, gt=0)  # the most tokens in a row
    segment_types: int = Field(default=2, gt=0)
    mask_token_id: int = Field(default=0, ge=0)

    # With relative positions only
    mem_len: int = Field(default=0, ge=0)
    clamp_len: int | None = Field(default=None, gt=0)
    causal: bool = False
    same_length: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"a width of {self.width} cannot be split among {self.heads} heads")
        if self.relative and self.width % 2:
            raise ValueError(f"{self.backbone} needs an even width, half for sines and half for cosines")
        if not self.relative and (self.mem_len or self.clamp_len or self.causal):
            raise ValueError("mem_len, clamp_len and causal need the xlnet backbone")
        if self.same_length and not self.causal:
            raise ValueError("same_length needs causal attention")
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EncoderConfig) and self.settings() == other.settings()

    def __hash__(self) -> int:
        return hash(tuple(self.settings().values()))

    def settings(self) -> dict[str, Any]:
        """All that two configs are compared by."""
        return self.model_dump(mode="json", exclude=self.UNCOMPARED)

    def replace(self, **changes: Any) -> Self:
        return super().replace(**{"loaded_from": self.loaded_from, **changes})

    def after(self, step: Step) -> Self:
        """With one more step in its lineage. A further `fit` on the same data is part of the last one."""
        if self.lineage and self.loaded_from is None:
            last = self.lineage[-1]
            if step.replace(action=last.action, start=last.start) == last:
                return self
        start = self.loaded_from if self.lineage else self.origin or self.loaded_from
        return self.replace(lineage=(*self.lineage, step.replace(start=start)), loaded_from=None)

    @property
    def relative(self) -> bool:
        """Whether positions are distances between tokens, which memory and reversed text need."""
        return FAMILIES[self.backbone].relative

    @property
    def position_limit(self) -> int | None:
        """The most tokens that a row can hold, if there is a limit."""
        return None if self.relative else self.max_positions

    @classmethod
    def of_size(cls, backbone: str, size: str, vocab_size: int, **changes: Any) -> Self:
        """One of the standard sizes: tiny, small, base or large."""
        if size not in SIZES:
            raise UserError(f"unknown size {size!r}. {suggest(size, SIZES)}")
        preset = SIZES[size]
        values = {
            "backbone": backbone,
            "vocab_size": vocab_size,
            "layers": preset.layers,
            "width": preset.width,
            "heads": preset.heads,
            "feed_forward": 4 * preset.width,
            "dropout": preset.dropout,
            "attention_dropout": preset.dropout,
            "mem_len": preset.memory if backbone in FAMILIES and FAMILIES[backbone].relative else 0,
        }
        return cls.parse({**values, **changes})
