import json
import random
import shutil

import numpy as np
import pytest

from tests.corpus.samples import (
    prepare,
    random_documents,
    read_back,
    spell,
    squeezed,
    wordpiece,
    write_corpus,
)
from xlnet_ernie.corpus import encoding, survey
from xlnet_ernie.corpus import prepare as preparing
from xlnet_ernie.corpus import split as splits
from xlnet_ernie.corpus.encoding import DocumentEncoder
from xlnet_ernie.corpus.prepared import MANIFEST, PreparedCorpus, is_prepared
from xlnet_ernie.corpus.raw import RawFiles
from xlnet_ernie.corpus.split import ENTITY, ENTITY_START, FLAGS, PHRASE, PHRASE_START
from xlnet_ernie.errors import FileError, UserError
from xlnet_ernie.spool import Spool

DOCUMENTS = random_documents(60)
TITLES = {number: f"Title{number}" for number in range(0, 60, 3)}


@pytest.fixture
def source(tmp_path):
    return write_corpus(tmp_path / "raw" / "corpus.jsonl", DOCUMENTS, TITLES)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    return prepare(
        [write_corpus(folder / "a.jsonl", DOCUMENTS, TITLES)], folder / "out", tokenizer=wordpiece()
    )


def test_every_document_reads_back_from_one_side_in_order_with_its_title(corpus):
    expected, numbers = squeezed(DOCUMENTS), []
    for split in (corpus.train, corpus.held_out):
        found = [expected.index(document) for document in read_back(split, wordpiece())]
        assert found == sorted(found)
        titles = [spell(wordpiece(), split.title(document)) for document in range(len(found))]
        assert titles == [TITLES.get(number, "").lower() for number in found]
        assert split.titled_documents.tolist() == [at for at, number in enumerate(found) if number in TITLES]
        numbers += found
    assert sorted(numbers) == list(range(60))
    assert len(corpus.held_out.document_starts) - 1 == 8


def test_counts_agree_with_the_stream(corpus):
    split = corpus.train
    ids, flags = split.tokens(0, split.token_count)
    assert (ids.dtype, flags.dtype) == (np.int32, np.uint8)
    np.testing.assert_array_equal(split.counts, np.bincount(ids, minlength=wordpiece().vocab_size))
    assert split.flag_counts == {flag: np.count_nonzero(flags & flag) for flag in FLAGS}
    with pytest.raises(IndexError):
        split.tokens(5, split.token_count + 1)


@pytest.mark.parametrize("workers", [1, 5])
def test_workers_batches_and_shards_change_nothing(corpus, source, tmp_path, monkeypatch, workers):
    monkeypatch.setattr(preparing, "worker_count", lambda: workers)
    monkeypatch.setattr(preparing, "BATCH_CHARACTERS", 600)
    monkeypatch.setattr(survey, "PART_CHARACTERS", 1700)
    monkeypatch.setattr(encoding, "REMEMBERED_CHARACTERS", 300)
    monkeypatch.setattr(encoding, "FEW_MENTIONS", 0 if workers == 1 else 10**6)
    monkeypatch.setattr(splits, "SHARD_TOKENS", 701)
    sharded = prepare([source], tmp_path / "out", tokenizer=wordpiece())
    assert len(list((tmp_path / "out" / "train").glob("tokens-*"))) > 3
    assert sharded.fingerprint == corpus.fingerprint
    for start, stop in np.sort(np.random.default_rng(0).integers(corpus.train.token_count + 1, size=(30, 2))):
        np.testing.assert_array_equal(sharded.train.tokens(start, stop), corpus.train.tokens(start, stop))


def test_copies_of_a_document_land_on_one_side(tmp_path):
    source = write_corpus(tmp_path / "a.jsonl", DOCUMENTS * 3)
    corpus = prepare([source], tmp_path / "out", tokenizer=wordpiece())
    train, held_out = (
        set(map(str, read_back(side, wordpiece()))) for side in (corpus.train, corpus.held_out)
    )
    assert len(held_out) >= 8
    assert not train & held_out


LINES = sorted({text for document in random_documents(150) for part in document for text in part})


def shuffled(lines):
    return random.Random(0).sample(lines, len(lines))


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(shuffled(LINES * 3)),
        "\n".join(shuffled(LINES[:60] * 20)),
        "\n".join(LINES + [line.replace(" ", "  ", 1).upper() for line in LINES]),
        "\n".join(shuffled([f"{line} {line}".replace(".", "")[:70] for line in LINES] * 2)),
        "\n\n".join(f"{line}\nAll rights reserved.\n{LINES[n // 3]}" for n, line in enumerate(LINES)),
    ],
    ids=["thrice", "few lines", "a space more", "as wide as wrapped prose", "in documents"],
)
def test_copies_of_a_line_land_on_one_side_and_no_line_is_lost(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    corpus = prepare([tmp_path / "a.txt"], tmp_path / "out", tokenizer=wordpiece())
    train, held_out = (
        {"".join(paragraph) for document in read_back(side, wordpiece()) for paragraph in document}
        for side in (corpus.train, corpus.held_out)
    )
    assert not train & held_out
    assert train | held_out == set(filter(None, text.lower().replace(" ", "").split("\n")))
    assert len(corpus.held_out.document_starts) - 1 >= 8
    assert len(train) > 3 * len(held_out)
    assert "allrightsreserved." not in held_out


def test_spans_follow_their_paragraph_when_a_copy_goes(tmp_path):
    rows = [{"text": f"The footer.\nzebra {line}", "entities": [[12, 17]]} for line in LINES[:60]]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    side = prepare([tmp_path / "a.jsonl"], tmp_path / "out", tokenizer=wordpiece()).held_out
    ids, flags = side.tokens(0, side.token_count)
    assert "footer" not in spell(wordpiece(), ids)
    assert spell(wordpiece(), ids[flags & ENTITY > 0]).count("zebra") == 8


def test_one_long_line_is_cut_into_passages(tmp_path):
    text = " ".join(sentence for document in DOCUMENTS for paragraph in document for sentence in paragraph)
    (tmp_path / "book.txt").write_text(text)
    corpus = prepare(tmp_path / "book.txt", tmp_path / "out", tokenizer=wordpiece())
    assert len(corpus.held_out.document_starts) - 1 >= 8
    assert corpus.train.token_count > 3 * corpus.held_out.token_count
    assert corpus.train.token_count + corpus.held_out.token_count == len(text.replace(" ", ""))


def test_the_sample_is_bounded_spread_out_and_never_held_out(source, tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "SAMPLE_CHARACTERS", 3000)
    with Spool(str(tmp_path)) as spool:
        surveyed = survey.Survey("text", spool, preparing.Workers().read(RawFiles([source]), spool)[0])
        training = [
            text for document, held in surveyed.documents() if not held for text in document.paragraphs
        ]
        sample = list(surveyed.sample())
    assert 2000 < sum(map(len, sample)) < 3200
    places = [training.index(paragraph) for paragraph in sample]
    assert min(places) < 10 and max(places) > len(training) - 10


def test_a_trained_vocabulary_is_saved_and_the_same_each_time(source, tmp_path):
    first, second = (prepare([source], tmp_path / name, vocab_size=120) for name in "ab")
    reopened = PreparedCorpus.open(tmp_path / "a")
    assert reopened.tokenizer.vocab_size <= 120
    assert reopened.fingerprint == first.fingerprint == second.fingerprint
    assert read_back(reopened.train, reopened.tokenizer)[0] in squeezed(DOCUMENTS)


def test_annotated_and_lexicon_spans_reach_the_stream(source, tmp_path):
    row = {"text": "a \ud83d zebra crossing here", "spans": [{"start": 4, "end": 18, "kind": "phrase"}]}
    source.write_text(source.read_text() + json.dumps(row) + "\n")
    (lexicon := source.with_name("terms.txt")).write_text("winter\n")
    corpus = prepare([source.parent], tmp_path / "out", tokenizer=wordpiece(), lexicon=lexicon)
    sides = corpus.train, corpus.held_out
    ids, flags = np.concatenate([side.tokens(0, side.token_count) for side in sides], axis=1)
    assert "zebracrossing" in spell(wordpiece(), ids[flags & PHRASE > 0])
    assert np.count_nonzero(flags & ENTITY_START) == str(DOCUMENTS).lower().count("winter")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n\n", "holds no text"),
        ("--- ***\n" * 500, "holds no text"),
        ("A short note.", "13 characters are too few"),
        ("The same line again.\n\n" * 500, "too little different text"),
    ],
)
def test_too_little_text_is_refused_before_a_vocabulary_is_trained(tmp_path, text, message):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        prepare([tmp_path / "a.txt"], tmp_path / "out", vocab_size=-1)  # training would fail differently
    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]


def test_a_result_is_replaced_only_when_asked_and_only_by_a_whole_one(source, monkeypatch):
    out = source.parent / "out"
    first = prepare([source.parent], out, tokenizer=wordpiece()).fingerprint
    with pytest.raises(FileError, match="--overwrite"):
        prepare([source], out, tokenizer=wordpiece())
    with pytest.raises(FileError, match="other files"):
        prepare([source], source.parent, tokenizer=wordpiece(), overwrite=True)
    # The earlier result lies inside the source folder, and must not be read as text.
    assert prepare([source.parent], out, tokenizer=wordpiece(), overwrite=True).fingerprint == first

    def fail(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(DocumentEncoder, "encode", fail)
    with pytest.raises(FileError, match="No space left"):
        prepare([source], out, tokenizer=wordpiece(False), overwrite=True)
    assert PreparedCorpus.open(out).fingerprint == first
    assert sorted(path.name for path in source.parent.iterdir()) == ["corpus.jsonl", "out"]


def test_a_second_prepare_on_a_new_folder_is_refused_while_the_first_runs(source, tmp_path, monkeypatch):
    write = preparing._write

    def write_beside_another(*arguments):
        with pytest.raises(FileError, match="in use by another run"):
            prepare([source], tmp_path / "out", tokenizer=wordpiece(False))
        return write(*arguments)

    monkeypatch.setattr(preparing, "_write", write_beside_another)
    prepare([source], tmp_path / "out", tokenizer=wordpiece())
    assert PreparedCorpus.open(tmp_path / "out").tokenizer.lowercase
    assert str(tmp_path) not in (tmp_path / "out" / MANIFEST).read_text()


@pytest.mark.parametrize("name", ["train/mine.bin", "held-out/notes/a.txt", "tokenizer/README"])
def test_overwriting_deletes_no_file_of_the_user(corpus, source, tmp_path, name):
    out = shutil.copytree(corpus.folder, tmp_path / "copy")
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_text("mine")
    with pytest.raises(FileError, match=f"{name.removesuffix('/a.txt')}: is no part of the prepared corpus"):
        prepare([source], out, tokenizer=wordpiece(), overwrite=True)
    assert (out / name).read_text() == "mine"


def test_a_later_format_is_not_overwritten(source, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / MANIFEST).write_text('{"format_version": 99}')
    with pytest.raises(FileError, match="format version 99"):
        prepare([source], tmp_path / "out", tokenizer=wordpiece(), overwrite=True)


def test_text_that_the_tokenizer_cannot_spell_is_refused(tmp_path):
    (tmp_path / "a.txt").write_text("".join(f"Река течёт {number} дней.\n" for number in range(100)))
    raw = RawFiles([tmp_path / "a.txt"])
    with pytest.raises(UserError, match="--max-unknown"):
        preparing.prepare_files(raw, tmp_path / "out", wordpiece(), 100, max_unknown=0.1)
    assert not (tmp_path / "out").exists()
    assert preparing.prepare_files(raw, tmp_path / "out", wordpiece(), 100, max_unknown=1).train.token_count


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("train/tokens-00000.bin", lambda data: data[:-3], "tokens-00000.bin: is cut short"),
        ("held-out/sentences.bin", None, "sentences.bin: No such file"),
        (MANIFEST, lambda data: data.replace(b'_version": 2', b'_version": 3, "new": 0'), "format version 3"),
        (MANIFEST, lambda data: data[:50], "is not valid JSON"),
        (MANIFEST, None, "is not a prepared corpus"),
        ("tokenizer/vocab.txt", lambda data: data + b"extra\n", "is not the tokenizer"),
    ],
)
def test_damage_is_named(corpus, tmp_path, name, change, message):
    copy = shutil.copytree(corpus.folder, tmp_path / "copy")
    assert is_prepared(copy)
    if change:
        (copy / name).write_bytes(change((copy / name).read_bytes()))
    else:
        (copy / name).unlink()
    with pytest.raises(FileError, match=message):
        _ = PreparedCorpus.open(copy).tokenizer


def test_real_chinese_articles(shared_data, tmp_path):
    corpus = prepare([shared_data / "corpus/zhwiki-jsonl"], tmp_path / "out", tokenizer=wordpiece())
    assert len(corpus.train.titled_documents) + len(corpus.held_out.titled_documents) == 64
    sentences = len(corpus.train.sentence_starts) - 1
    assert 20 < corpus.train.token_count / sentences < 80
    assert corpus.train.flag_counts[ENTITY_START] > sentences
    assert corpus.train.flag_counts[PHRASE_START] > sentences / 2
