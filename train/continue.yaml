# Adapts a masked language model to your texts.
format_version: 2
from: distilbert/distilbert-base-uncased
minutes: 12
