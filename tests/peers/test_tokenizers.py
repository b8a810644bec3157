"""Our ids against transformers' and the sentencepiece library's. `pytest -s` shows the counts."""

import json
import pickle
import re
import subprocess
from functools import cache
from itertools import product
from pathlib import Path

import pytest
import sentencepiece
from huggingface_hub import snapshot_download

from tests.peers.model_peer import PEER_PYTHON
from tests.text.tokenizer_examples import awkward_texts, small_tokenizer, xlnet_ids
from xlnet_ernie.checkpoints.hugging_face.tokenizer_files import write_hugging_face_tokenizer
from xlnet_ernie.text.loading import TOKENIZER_FILES, load_tokenizer
from xlnet_ernie.text.vocabulary import train_tokenizer

pytestmark = pytest.mark.peers

OTHER_LANGUAGE_STEP = 20  # WordPiece gets every text in its own language, and a sample of the rest


def ask_transformers(scratch, requests):
    asked, answered = scratch / "requests", scratch / "results"
    asked.write_bytes(pickle.dumps(requests))
    script = Path(__file__).with_name("tokenizers_peer.py")
    subprocess.run([PEER_PYTHON, script, asked, answered], check=True)
    return pickle.loads(answered.read_bytes())


def strings_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from strings_in(item)
    elif isinstance(value, dict):
        yield from strings_in([item for key, item in value.items() if key != "id"])


def texts_in(path):
    content = path.read_text(encoding="utf-8-sig")
    if path.suffix in (".json", ".jsonl"):
        by_line = path.suffix == ".jsonl" or path.parent.name == "qbqtc"
        documents = content.strip().split("\n") if by_line else [content]
        return strings_in([json.loads(document) for document in documents])
    if path.parent.name == "wnut17":
        words = (line.split("\t")[0] or "\n" for line in content.split("\n"))
        return " ".join(words).split("\n")
    if path.parent.name == "msra_ner":
        return [line.split("\t")[0].replace("\x02", "") for line in content.split("\n")]
    return content.replace("\t", "\n").split("\n")


@cache
def distinct_texts(folder):
    """Every cell, sentence, review and JSON string, less the bare numbers that serve as ids."""
    paths = sorted(path for path in folder.rglob("*.*") if not path.name.startswith("LICENSE"))
    texts = dict.fromkeys(text for path in paths for text in texts_in(path))
    return [text for text in texts if text and not text.isdigit()]


def differences(name, tokenizer, texts, expected):
    rows = zip(texts, (ids.tolist() for ids in tokenizer.encode(texts)), expected, strict=True)
    found = [(text, ours, theirs) for text, ours, theirs in rows if ours != theirs]
    print(f"\n{name}: {len(found)} of {len(texts)} texts differ")
    return found


def without_ties(tokenizer, found):
    """Drop texts whose two splits score the same but for float32 rounding, as "z zz" and "zz z" do."""
    processor = sentencepiece.SentencePieceProcessor(model_proto=tokenizer.model)
    return [
        text
        for text, ours, theirs in found
        if tokenizer.decode(ours) != tokenizer.decode(theirs)
        or sum(processor.get_score(ours)) != pytest.approx(sum(processor.get_score(theirs)), rel=1e-6)
    ]


def wordpiece_folders(name, shared_data, scratch):
    """The published folder, and one that transformers can read."""
    if name.startswith("bert"):
        folder = Path(
            snapshot_download(f"google-bert/{name}", allow_patterns=["config.json", *TOKENIZER_FILES])
        )
        return folder, folder
    folder = shared_data / "tokenizers" / name
    lines = (folder / "vocab.txt").read_text(encoding="utf-8").rstrip("\n").split("\n")
    (scratch / "vocab.txt").write_text(
        "".join(line.split("\t")[0] + "\n" for line in lines), encoding="utf-8"
    )
    (scratch / "config.json").write_text('{"model_type": "ernie"}')
    return folder, scratch


@pytest.mark.parametrize(
    "name", ["bert-base-uncased", "bert-base-cased", "bert-base-chinese", "ernie-2.0-base-en", "ernie-1.0-zh"]
)
def test_wordpiece_equals_transformers(shared_data, tmp_path, name):
    ours, theirs = wordpiece_folders(name, shared_data, tmp_path)
    tokenizer = load_tokenizer(ours)
    own, other = ("zh", "en") if name.endswith(("chinese", "zh")) else ("en", "zh")
    corpora = {
        own: distinct_texts(shared_data / own),
        other: distinct_texts(shared_data / other)[::OTHER_LANGUAGE_STEP],
    }
    corpora["awkward"] = [text for text in awkward_texts(3000) if "[SEP]" not in text]
    results = ask_transformers(tmp_path, [(theirs, texts, []) for texts in corpora.values()])
    for (corpus, texts), result in zip(corpora.items(), results, strict=True):
        assert differences(f"{name}, {corpus}", tokenizer, texts, result["ids"]) == []


@pytest.mark.parametrize("language", ["en", "zh"])
def test_xlnet_equals_sentencepiece(shared_data, language):
    folder, texts = shared_data / "tokenizers/xlnet-base-cased", distinct_texts(shared_data / language)
    tokenizer = load_tokenizer(folder)
    processor = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))
    expected = [xlnet_ids(processor, text) for text in texts]
    found = differences(f"xlnet-base-cased, {language}", tokenizer, texts, expected)
    assert len(found) <= 0.001 * len(texts)
    assert without_ties(tokenizer, found) == []


def laid_out(backbone, special, first, second=None):
    parts = [([*first, special.sep], 0)] + ([] if second is None else [([*second, special.sep], 1)])
    parts = [*parts, ([special.cls], 2)] if backbone == "xlnet" else [([special.cls], 0), *parts]
    ids = [index for part, _ in parts for index in part]
    segments = [segment for part, segment in parts for _ in part]
    return {"input_ids": ids, "token_type_ids": segments, "attention_mask": [1] * len(ids)}


def test_written_files_give_our_ids_in_transformers(shared_data, tmp_path):
    texts = distinct_texts(shared_data / "en")[::30] + distinct_texts(shared_data / "zh")[::30]
    tokenizers = {
        "wordpiece": load_tokenizer(shared_data / "tokenizers/ernie-1.0-zh"),
        "cased wordpiece": small_tokenizer("wordpiece", lowercase=False),
        "trained": train_tokenizer(texts[::2], 8000),
        "xlnet-base-cased": load_tokenizer(shared_data / "tokenizers/xlnet-base-cased"),
    }
    pairs = [("Café ``playing'' in 2010, 😀",), ("中文，[SEP] <sep>", "a<unk> <eop> [MASK] <0x41> 𠮷が")]
    cases = list(product(tokenizers, ["xlnet", "ernie"]))
    folders = [tmp_path / "-".join(case) for case in cases]
    for (name, backbone), folder in zip(cases, folders, strict=True):
        write_hugging_face_tokenizer(tokenizers[name], folder, backbone, 96)
        (folder / "config.json").write_text(json.dumps({"model_type": backbone}))

    results = ask_transformers(tmp_path, [(folder, texts, pairs) for folder in folders])
    for (name, backbone), result in zip(cases, results, strict=True):
        tokenizer = tokenizers[name]
        found = differences(f"{name} written for {backbone}", tokenizer, texts, result["ids"])
        if name == "xlnet-base-cased":  # transformers has no digit-comma rule, and rounds differently
            found = [text for text in without_ties(tokenizer, found) if not re.search(r"\d[,，]", text)]
        assert found == []
        assert result["laid_out"] == [
            laid_out(backbone, tokenizer.special, *tokenizer.encode(p)) for p in pairs
        ]
        assert (result["size"], result["max_length"]) == (tokenizer.vocab_size, 96)
