"""Who may attend to whom."""

from keras import ops

from xlnet_ernie.layers.basic import Tensor, check_shapes

ORDINARY = -1  # the rank of a token that is given, not predicted


def permutation_mask(ranks: Tensor, reuse_len: int = 0) -> Tensor:
    """What each position may see under a factorisation order: `ranks` [B, Q] to [B, Q, Q].

    Targets and functional tokens (SEP, CLS) have distinct ranks from 0 up, and see those of lower
    rank. Ordinary tokens have rank -1: everyone sees them, and they see only each other. The content
    stream also sees its own position, which the backbone adds.

    The first `reuse_len` positions go into memory, so they see nothing of the rest, which the next
    step will predict. The rest see all of them.
    """
    check_shapes({}, ("ranks", ranks, "B Q"))
    own, other = ranks[:, :, None], ranks[:, None, :]
    visible = (other < own) | (other == ORDINARY)
    if not reuse_len:
        return visible
    reused = ops.arange(ops.shape(ranks)[1]) < reuse_len
    return ops.where(reused[:, None] == reused[None, :], visible, reused[None, :])


def causal_mask(length: Tensor, keys: Tensor, same_length: bool = False) -> Tensor:
    """[Q, K]: no key to the right. With `same_length`, each position also sees at most M + 1 keys."""
    own, other = ops.arange(length)[:, None], ops.arange(keys)[None, :]
    visible = other <= own + (keys - length)
    return visible & (other >= own) if same_length else visible


def own_position(length: Tensor, keys: Tensor) -> Tensor:
    """[Q, K]: true where the key is the attending position itself."""
    return ops.arange(keys)[None, :] == ops.arange(length)[:, None] + (keys - length)


def prepend_memory(memory_mask: Tensor, mask: Tensor) -> Tensor:
    """Widen `mask` [B, T, Q] to [B, T, K]. Every row sees the valid part of memory, `memory_mask` [B, M]."""
    batch, rows, _ = ops.shape(mask)
    shape = (batch, rows, ops.shape(memory_mask)[1])
    return ops.concatenate([ops.broadcast_to(memory_mask[:, None, :], shape), mask], axis=-1)
