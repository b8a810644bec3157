import csv
import io
import json

import pytest

import xlnet_ernie as xe
from tests.finetuning.small import untrained
from tests.samples import labelled
from xlnet_ernie.data.columns import NoLabelsError
from xlnet_ernie.data.examples import read_examples

TEXTS = list(dict.fromkeys(labelled(60)[0]))


def test_a_bare_encoder_fills_a_sheet_that_comes_back_as_labelled_rows(cli, tmp_path):
    model, pool, done, sheet = (tmp_path / name for name in ("model", "pool.csv", "done.tsv", "sheet.csv"))
    xe.TextEncoder.from_pretrained(untrained("ernie")).save_pretrained(model)
    texts = ["=the river", "岩石" * 20, *TEXTS[:4]]
    pool.write_text("".join(f"{text},a reply\n" for text in ["note", *texts, *texts]), encoding="utf-8")
    done.write_text(f"label\tsentence\nwater\t{texts[-1].upper()}\n")
    printed = cli("suggest", model, pool, "--text", "note", "--skip", done, "--csv")
    assert all(words in cli.stderr for words in ("5 repeated, 2 labelled", "fewer than 100", "are unknown"))
    assert printed.startswith("\ufeff") and '"\'=the river"' in printed
    header, *rows = csv.reader(io.StringIO(printed[1:]))
    assert header == ["row", "text", "label"] and not any(row[2] for row in rows)
    with sheet.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *([*row[:2], "ab"[n % 2]] for n, row in enumerate(rows))])
    assert sorted(row.text for row in read_examples(sheet)) == sorted(texts[:-1])


def test_a_classifier_picks_among_its_doubts_and_its_guesses_are_not_labels(cli, tmp_path):
    model, pool, picks = tmp_path / "model", tmp_path / "pool.txt", tmp_path / "picks.jsonl"
    classifier = xe.TextClassifier.from_pretrained(untrained("ernie"), ["water", "岩石"])
    classifier.save_pretrained(model)
    pool.write_text("\n".join(TEXTS))
    picks.write_text(printed := cli("suggest", model, pool, "--count", 3), encoding="utf-8")
    rows, answers = list(map(json.loads, printed.splitlines())), classifier.classify(TEXTS)
    chances = answers["probabilities"].max(axis=1)
    assert len({row["text"] for row in rows}) == 3
    for row in rows:
        at = TEXTS.index(row["text"])
        assert row["guess"] == answers["label"][at]
        assert row["guess_probability"] == pytest.approx(chances[at], abs=1e-4)
        assert chances[at] <= sorted(chances)[15]
    with pytest.raises(NoLabelsError):
        read_examples(picks)


def test_a_model_of_pairs_and_a_spent_corpus_are_refused(cli, tmp_path):
    xe.TextClassifier.from_pretrained(untrained("ernie"), ["a", "b"], pair=True).save_pretrained(
        tmp_path / "m"
    )
    (pool := tmp_path / "pool.txt").write_text("the river\n")
    assert "reads text and text_pair" in cli("suggest", tmp_path / "m", pool, status=2)
    assert "none is left" in cli("suggest", tmp_path / "m", pool, "--skip", pool, status=2)
