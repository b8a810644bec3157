"""The model itself: one encoder, and any number of named heads that read it."""

from collections.abc import Mapping
from typing import Any

import keras

from xlnet_ernie.errors import UserError
from xlnet_ernie.models.backbone import Backbone


class EncoderWithHeads(keras.Model):
    """What pre-training and fine-tuning both train. A model folder keeps each head under its name."""

    def __init__(
        self, backbone: Backbone, heads: Mapping[str, keras.Layer] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**{"dtype": backbone.dtype_policy, **kwargs})
        self.backbone = backbone
        self.heads: dict[str, keras.Layer] = {}
        for name, head in (heads or {}).items():
            self.add_head(name, head)
        self.built = True

    def add_head(self, name: str, head: keras.Layer) -> None:
        """Add a built layer. Do it before `compile`, so that the optimizer knows its weights."""
        if not name.isidentifier():
            raise UserError(f"a head's name takes letters, digits and underscores, not {name!r}")
        if name in self.heads:
            raise UserError(f"the model already has a head named {name!r}")
        self.heads[name] = head
