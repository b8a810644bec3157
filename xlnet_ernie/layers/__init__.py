"""Keras layers for relative attention, two-stream attention and recurrent memory.

Tensors are batch-major, and true in a mask means "may attend". Axes: B batch, Q current length,
M memory length, K = M + Q keys, P selected positions, T attending rows, R distances, D width,
N heads, H head size, F feed-forward width, L layers, V vocabulary. A name such as `scores_BNTK` ends in
its tensor's axes.
"""

from xlnet_ernie.layers.attention import Attention, View
from xlnet_ernie.layers.masks import permutation_mask
from xlnet_ernie.layers.memory import Memory, RecurrentMemory
from xlnet_ernie.layers.relative_attention import RelativeAttention, distance_table
from xlnet_ernie.layers.two_stream import TwoStreamAttention

__all__ = [
    "Attention",
    "Memory",
    "RecurrentMemory",
    "RelativeAttention",
    "TwoStreamAttention",
    "View",
    "distance_table",
    "permutation_mask",
]
