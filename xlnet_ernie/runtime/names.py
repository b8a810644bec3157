"""What an export and its clients agree on, without TensorFlow."""

PAIR_SIGNATURE = "pair"  # of a first head that takes one text or a pair. A later head's is NAME_pair.
# The constant of a graph that limits a chunk's padding, and its value where LiteRT skips most work on that.
PADDING_NODE, PACKED_PADDING = "most_padding_in_a_chunk", 160
BYTES_PER_TOKEN = 4  # for a guess without a tokenizer. An English piece has about 4, and a Chinese one 3.
