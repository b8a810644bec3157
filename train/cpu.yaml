# A tiny XLNet from scratch on a laptop, with every task that the corpus can feed.
format_version: 1
backbone: xlnet
size: tiny
steps: 12000
