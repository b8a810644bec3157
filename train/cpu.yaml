# A tiny XLNet from scratch on documents, with every task that the corpus can feed.
format_version: 2
size: tiny
minutes: 5
length: 64
mem_len: 32
evaluations: 1
held_out_rows: 256
