import json
from collections import Counter

from xlnet_ernie.demo import texts, walkthrough


def test_held_out_docstrings_are_new_to_the_model(tmp_path):
    corpus, train, held_out = (
        [json.loads(line) for line in path.read_text().splitlines()] for path in texts.write_files(tmp_path)
    )
    openings = {
        " ".join(line.split()[: texts.MAX_WORDS]) for row in corpus for line in row["text"].splitlines()
    }
    assert {row["text"] for row in train} <= openings
    assert not {row["text"] for row in held_out} & openings
    assert min(Counter(row["label"] for row in held_out).values()) >= 30


def test_the_demo_beats_the_majority_through_the_server(tmp_path):
    recipe = walkthrough.RECIPE.replace(steps=3, tasks=["knowledge_masking"], evaluations=1, held_out_rows=16)
    outcome = walkthrough.run_demo(tmp_path, recipe, epochs=2)
    right = sum(answer.label == answer.true_label for answer in outcome.answers)
    assert right > 1.3 * sum(answer.true_label == outcome.majority_label for answer in outcome.answers)
