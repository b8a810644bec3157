"""Tokenizes with transformers, in a process without TensorFlow: `python tokenizers_peer.py IN OUT`.

IN is a pickled list of (folder, texts, pairs); OUT gets a dictionary of results for each.
"""

import pickle
import sys
from pathlib import Path

from transformers import AutoTokenizer


def tokenize(folder, texts, pairs):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    ids = []
    for start in range(0, len(texts), 2000):
        batch = texts[start : start + 2000]
        options = {"return_attention_mask": False, "return_token_type_ids": False, "verbose": False}
        ids += tokenizer(batch, add_special_tokens=False, **options)["input_ids"]
    return {
        "ids": ids,
        "laid_out": [dict(tokenizer(*pair)) for pair in pairs],
        "size": len(tokenizer),
        "max_length": tokenizer.model_max_length,
    }


if __name__ == "__main__":
    requests, results = map(Path, sys.argv[1:])
    results.write_bytes(pickle.dumps([tokenize(*request) for request in pickle.loads(requests.read_bytes())]))
