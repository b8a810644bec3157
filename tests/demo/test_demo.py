import json
from collections import Counter

from xlnet_ernie.demo import texts


def test_held_out_docstrings_are_new_to_the_model(tmp_path):
    corpus, unlabelled, train, held_out = (
        [json.loads(line) for line in path.read_text().splitlines()] for path in texts.write_files(tmp_path)
    )
    read = {line for row in corpus for line in row["text"].splitlines()}
    assert {row["text"] for row in train} < read == {row["text"] for row in unlabelled}
    assert not {row["text"] for row in held_out} & read
    assert min(Counter(row["label"] for row in held_out).values()) >= 30
