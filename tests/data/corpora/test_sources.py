import json
import shutil
from pathlib import Path

import pytest
from openpyxl import Workbook

from xlnet_ernie.data.corpora.formats import read_documents
from xlnet_ernie.data.corpora.sources import find_files
from xlnet_ernie.data.tables.formats import read_table
from xlnet_ernie.errors import FileError

TEXTS = ["The river rises in the hills.", "Barges carried grain, and timber.", "The locks were left to rot."]
HEADER = json.dumps({f"layer{n}": {"dtype": "F32"} for n in range(500)}).encode()
WEIGHTS = len(HEADER).to_bytes(8, "little") + HEADER
TABLES = {
    "a.csv": "id,review\n" + "".join(f'{n},"{text}"\n' for n, text in enumerate(TEXTS)),
    "a.TSV": "label\ttext\n" + "".join(f"1\t{text}\n" for text in TEXTS),
    "tabs.txt": "".join(f"{n % 2}\t{text}\n" for n, text in enumerate(TEXTS)),
    "commas": "label,text\n" + "".join(f'1,"{text}"\n' for text in TEXTS),
    "spaced.txt": "id,review text,stars\n" + "".join(f'{n},"{text}",3\n' for n, text in enumerate(TEXTS)),
    "a.json": {"data": [{"sentence": text, "label": 1} for text in TEXTS]},
}
OTHERS = {
    "a.html": "<p>Hello there.</p>",
    "page": "<!DOCTYPE html>\n<p>Hello there.</p>",
    "part.txt": '<div class="post"><p>Hello there.</p></div>',
    "a.yaml": "steps: 3\n",
    "a.py": "print(1)\n",
    "a.safetensors": WEIGHTS,
    "weights": WEIGHTS,
}
OUTPUTS = {
    "converted/config.json": {"model_type": "bert"},
    "converted/vocab.txt": "[PAD]\n",
    "begun/.lock": "",
    "begun/.partial-1-corpus/tokenizer/vocab.txt": "[PAD]\n",
    "killed/unfinished/step-3/state.json": {"format_version": 1, "text": "Words."},
    "export/1/saved_model.pb": "graph",
    "export/1/assets/vocab.txt": "[PAD]\n",
    "pos/page.html": '<!DOCTYPE html>\n<html><head><meta name="generator" content="xlnet-ernie report">',
}


def texts(path, **options):
    return [text for document in read_documents(path, **options) for text in document.paragraphs]


@pytest.mark.parametrize("name", TABLES)
def test_a_named_table_gives_its_texts(save, name):
    (path,) = find_files([save(TABLES[name], name)])
    assert texts(path) == TEXTS


def test_a_named_workbook_gives_its_texts(tmp_path):
    book = Workbook()
    for row in [("stars", "comment"), *enumerate(TEXTS)]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert texts(*find_files([tmp_path / "a.xlsx"])) == TEXTS


def test_two_columns_of_text_need_a_choice(save):
    rows = [{"problem": text, "reply": text.upper()} for text in TEXTS]
    table = save("problem\treply\n" + "".join(f"{text}\t{text.upper()}\n" for text in TEXTS), "a.tsv")
    for path in (table, save("\n".join(map(json.dumps, rows)), "a.jsonl")):
        with pytest.raises(FileError, match="--text"):
            texts(path)
        assert texts(path, text="problem") == texts(path, text="1")[-3:] == TEXTS


def test_titles_are_not_taken_for_the_text_that_is_nested_beside_them(save):
    path = save({"data": [{"title": "On rivers", "paragraphs": [{"context": text}]} for text in TEXTS]})
    for text in (None, "paragraphs"):
        with pytest.raises(FileError, match="further records inside 'paragraphs'"):
            texts(path, text=text)


@pytest.mark.parametrize("name", OTHERS)
def test_a_named_file_that_is_not_prose_is_refused(save, name):
    with pytest.raises(FileError, match=r"is not (prose|a text file)"):
        find_files([save(OTHERS[name], name)])


@pytest.mark.parametrize("pattern", ["", "*", "**"])
def test_a_folder_or_a_glob_gives_its_prose_and_counts_the_rest(save, tmp_path, caplog, pattern):
    prose = [save(TEXTS[0], name) for name in ("a.md", "a.txt", "news.en.shuffled", "part.001", "wiki_00")]
    for name, content in (TABLES | OTHERS).items():
        save(content, name)
    assert find_files([tmp_path / pattern]) == prose
    assert f"Skipping {len(TABLES | OTHERS)} files that are not prose" in caplog.text


def test_our_own_results_are_never_input(save, tmp_path):
    own = [save(TEXTS[0], "neg/a.txt"), save(TEXTS[1], "pos/a.txt")]
    shutil.copytree(Path(__file__).parents[2] / "compatibility/stored/1", tmp_path / "pos/stored")
    for loose in (tmp_path / "pos/stored").iterdir():
        if loose.is_file():
            loose.unlink()
    for name, content in OUTPUTS.items():
        save(content, name)
    for sources in ([tmp_path], [tmp_path / "**/*.txt"], [tmp_path / x for x in ("converted", "neg", "pos")]):
        assert find_files(sources) == own
    assert read_table(tmp_path).files == own
    for name in ("converted", "converted/vocab.txt", "pos/page.html"):
        with pytest.raises(FileError, match="a model"):
            find_files([tmp_path / name])


def test_a_broken_link_is_missing_text(save, tmp_path):
    save(TEXTS[0], "a.txt")
    (tmp_path / "b.txt").symlink_to("gone")
    with pytest.raises(FileError, match=r"b\.txt: is a broken link"):
        find_files([tmp_path])
