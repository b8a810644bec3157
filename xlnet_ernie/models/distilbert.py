"""DistilBERT (Sanh et al., 2019): BERT without segments, and with a ReLU where its pooler has a tanh.

The streams start as in `Ernie`, less one term:

    content stream   h[i] = norm(word[x[i]] + position[i] + task)
    query stream     g[i] = norm(word[MASK] + position[i] + task)
"""

from xlnet_ernie.layers.basic import serializable
from xlnet_ernie.models.ernie import Ernie


@serializable
class DistilBert(Ernie):
    """Only the SEP between them tells the texts of a pair apart."""

    kind = "distilbert"
    dropout_after = ("feed_forward",)
    pooler_activation = "relu"
    has_segments = False
