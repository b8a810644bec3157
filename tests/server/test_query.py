"""The client and the `query` command, against our server."""

import json

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from xlnet_ernie.cli.query import query
from xlnet_ernie.client import Client, ServerError, TensorSpec
from xlnet_ernie.errors import UserError


@pytest.fixture
def client(server):
    with Client(f"127.0.0.1:{server.port}") as opened:
        yield opened


@pytest.fixture
def ask(server):
    app = typer.Typer()
    app.command()(query)

    def run(*arguments, stdin=None):
        result = CliRunner().invoke(app, [*arguments, "--target", f"127.0.0.1:{server.port}"], input=stdin)
        return [json.loads(line) for line in result.stdout.splitlines()], result.exception

    return run


def test_the_client_finds_the_only_model_and_keeps_texts_whole(client):
    outputs = client.predict({"text": ["好", "a\0", ""]})
    assert client.name == "toy"
    assert outputs["label"].tolist() == ["好", "a\0", ""]
    assert outputs["score"].tolist() == [6, 4, 0]
    assert client.predict({"ids": [[1, 2]]}, "count")["total"].tolist() == [3]


def test_a_call_finds_the_model_when_another_thread_has_just_learnt_its_name(client, monkeypatch):
    send = client._call

    def overtaken(*arguments):
        client.name = "toy"
        return send(*arguments)

    monkeypatch.setattr(client, "_call", overtaken)
    assert client.predict({"text": ["a"]})["score"].tolist() == [2]


def test_signatures(client):
    signatures = client.signatures()
    assert list(signatures) == ["choose", "count", "parse", "serving_default", "spin", "split"]
    assert signatures["count"].inputs == {"ids": TensorSpec(np.dtype("int32"), (None, None))}


@pytest.mark.parametrize(
    ("inputs", "signature", "words"),
    [
        ({"text": ["a"]}, "chose", "Did you mean 'choose'"),
        ({"texts": ["a"]}, "parse", "Did you mean 'text'"),
        ({"text": [None]}, "parse", "needs texts.*Item 0 is None"),
        ({"text": "a"}, "parse", "a list of texts"),
        ({"text": [["a"]]}, "parse", "shape"),
        ({"ids": [[1], [2, 3]]}, "count", "equal length"),
        (["a"], "serving_default", "by name"),
    ],
)
def test_a_wrong_call_is_explained(client, inputs, signature, words):
    with pytest.raises(UserError, match=words):
        client.predict(inputs, signature)


def test_a_wrong_name_is_not_replaced(server):
    with Client(f"127.0.0.1:{server.port}", "other") as client, pytest.raises(ServerError) as caught:
        client.predict({"text": ["a"]})
    assert str(caught.value).endswith("is not serving a model named 'other'. It serves 'toy'.")


def test_query_takes_arguments(ask):
    rows = [{"row": 1, "label": "a", "score": 2}, {"row": 2, "label": "好", "score": 6}]
    assert ask("A", "好") == (rows, None)
    assert "JSON objects" in str(ask("A", "--signature", "choose")[1])


def test_query_reads_standard_input_in_a_named_encoding(ask):
    rows, error = ask("--encoding", "big5", stdin="好\n".encode("big5"))
    assert ([row["label"] for row in rows], error) == (["好"], None)


def test_query_sends_more_rows_than_one_request_may_hold(ask):
    rows, error = ask(stdin="".join(f"{number}\n" for number in range(1100)))
    assert ([row["label"] for row in rows], error) == ([str(number) for number in range(1100)], None)


def test_query_reads_json_lines_and_answers_those_before_a_bad_one(ask):
    rows, error = ask(stdin='{"text": "A"}\n\n{"txt": "b"}\n')
    assert [row["label"] for row in rows] == ["a", ""]
    assert "line 3" in str(error)


def test_query_says_where_a_refused_request_began(ask):
    rows, error = ask("--signature", "parse", "--batch-size", "2", stdin="1\n2\nx\n")
    assert rows == [{"row": 1, "number": 1}, {"row": 2, "number": 2}]
    assert "starts at row 3" in str(error)
