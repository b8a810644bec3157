import json

import pytest
import typer
from typer.testing import CliRunner

from tests.corpus.samples import random_documents, write_corpus
from xlnet_ernie.cli.prepare import prepare
from xlnet_ernie.corpus.prepared import PreparedCorpus
from xlnet_ernie.errors import UserError


def run(*arguments):
    app = typer.Typer()
    app.command()(prepare)
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_the_summary_describes_what_was_written(tmp_path):
    source, out = write_corpus(tmp_path / "a.jsonl", random_documents(50)), tmp_path / "out"
    summary = json.loads(run(source, "--out", out, "--vocab-size", 100, "--json"))
    corpus = PreparedCorpus.open(out)
    assert summary["vocab_size"] == corpus.tokenizer.vocab_size <= 100
    assert summary["train"]["tokens"] == corpus.train.token_count
    assert (summary["train"]["documents"], summary["held_out"]["documents"]) == (42, 8)
    table = run(source, "--out", out, "--vocab-size", 100, "--overwrite")
    assert ["documents", "42", "8"] in map(str.split, table.splitlines())


def test_a_tokenizer_and_a_vocabulary_size_exclude_each_other(tmp_path):
    with pytest.raises(UserError, match="not both"):
        run("a.txt", "--out", tmp_path, "--tokenizer", "model", "--vocab-size", 100)
