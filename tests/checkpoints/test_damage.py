"""A damaged model folder is refused, with checksums or without, and a sound one never is."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.checkpoints.samples import LABELS, assert_same_model, edit_json, random_checkpoint
from xlnet_ernie.checkpoints.folder import MARKER, WEIGHTS, save_model
from xlnet_ernie.checkpoints.hugging_face.converting import write_hugging_face
from xlnet_ernie.checkpoints.loading import load_checkpoint, load_model_tokenizer
from xlnet_ernie.errors import FileError
from xlnet_ernie.text.loading import load_tokenizer

MODEL = random_checkpoint("ernie", ["classify"], vocab_size=32)
FIRST_RELEASE = Path(__file__).parents[1] / "compatibility/stored/1/models"


def write(kind, folder, model=MODEL):
    if kind in ("converted", "foreign"):
        write_hugging_face(model, folder)
        if kind == "foreign":
            (folder / "tokenizer.json").unlink()
    else:
        save_model(model, folder)
        if kind == "unchecked":
            edit_json(folder / MARKER, format_version=1, checksums=..., lexicon=...)
    return folder


def edit_lines(path, change):
    path.write_bytes(b"".join(change(path.read_bytes().splitlines(keepends=True))))


@pytest.mark.parametrize("load", [load_checkpoint, load_model_tokenizer])
@pytest.mark.parametrize(
    ("kind", "lost"), [("checked", 1), ("unchecked", 1), ("converted", 1), ("foreign", 16)]
)
def test_a_cut_vocabulary(tmp_path, load, kind, lost):
    edit_lines(write(kind, tmp_path) / "vocab.txt", lambda lines: lines[:-lost])
    with pytest.raises(FileError, match=r"vocab\.txt: is (damaged|cut short)"):
        load(tmp_path)


@pytest.mark.parametrize("kind", ["checked", "unchecked", "foreign"])
@pytest.mark.parametrize("filler", [b"\0", b"\xff"], ids=["zeros", "nan"])
def test_weights_whose_second_half_is_lost(tmp_path, kind, filler):
    [path] = write(kind, tmp_path).glob("*.safetensors")
    content = path.read_bytes()
    half = len(content) // 8 * 4
    path.write_bytes(content[:-half] + filler * half)
    with pytest.raises(FileError, match=r"safetensors: is damaged"):
        load_checkpoint(tmp_path)


def test_scattered_zeros_are_pruning_in_a_foreign_model_and_damage_in_ours(tmp_path):
    kernel = MODEL.backbone["pooler.kernel"] * (np.indices((12, 12)).sum(0) % 2).astype("float32")
    pruned = replace(MODEL, backbone=MODEL.backbone | {"pooler.kernel": kernel})
    for kind in ("foreign", "checked"):
        assert_same_model(load_checkpoint(write(kind, tmp_path / kind, pruned)), pruned)
    with pytest.raises(FileError, match=r"50% of pooler\.kernel is zero"):
        load_checkpoint(write("unchecked", tmp_path / "unchecked", pruned))


def one_bit(folder):
    content = bytearray((folder / WEIGHTS).read_bytes())
    content[-4] ^= 1
    (folder / WEIGHTS).write_bytes(content)


def relabel(folder, labels):
    edit_json(folder / MARKER, heads=[MODEL.fine_tuned[0].model_dump() | {"labels": labels}])


CHANGES = {
    WEIGHTS: one_bit,
    MARKER: lambda folder: relabel(folder, LABELS[::-1]),
    "vocab.txt": lambda folder: edit_lines(folder / "vocab.txt", lambda lines: lines[:5] + lines[:4:-1]),
    "tokenizer_config.json": lambda folder: edit_json(folder / "tokenizer_config.json", do_lower_case=False),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_that_only_a_checksum_shows(tmp_path, name):
    CHANGES[name](write("checked", tmp_path))
    with pytest.raises(FileError, match=f'{name}: .*its checksum.*delete "checksums"'):
        load_checkpoint(tmp_path)
    edit_json(tmp_path / MARKER, checksums=...)
    load_checkpoint(tmp_path)


def test_a_tokenizer_file_that_is_missing_or_is_another_models(tmp_path):
    shutil.copy(FIRST_RELEASE / "xlnet/spiece.model", write("checked", tmp_path))
    with pytest.raises(FileError, match=r"spiece\.model: was not saved with this model"):
        load_model_tokenizer(tmp_path)
    (tmp_path / "tokenizer_config.json").unlink()
    with pytest.raises(FileError, match=r"tokenizer_config\.json: cannot be read"):
        load_model_tokenizer(tmp_path)


def test_a_label_that_is_gone_from_an_unchecked_list(tmp_path):
    relabel(write("unchecked", tmp_path), LABELS[1:])
    with pytest.raises(FileError, match="lists 10 labels, which do not fit the head's 11 outputs"):
        load_checkpoint(tmp_path)


@pytest.mark.parametrize("name", ["tag", "finetuned"])
def test_a_folder_of_the_first_release_with_half_its_tensors_zeroed(tmp_path, name):
    folder = shutil.copytree(FIRST_RELEASE / name, tmp_path / name)
    tensors = load_file(folder / WEIGHTS).items()
    save_file({key: tensor * (index % 2) for index, (key, tensor) in enumerate(tensors)}, folder / WEIGHTS)
    with pytest.raises(FileError, match=r"100% of .* is zero"):
        load_checkpoint(folder)


def test_a_checkout_on_windows_and_a_formatter_change_nothing(tmp_path):
    write("checked", tmp_path)
    (tmp_path / MARKER).write_text(json.dumps(json.loads((tmp_path / MARKER).read_bytes()), indent=8))
    for path in (*tmp_path.glob("*.json"), tmp_path / "vocab.txt"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert_same_model(load_checkpoint(tmp_path), MODEL)


@pytest.mark.parametrize("kind", ["checked", "unchecked", "foreign"])
def test_ernies_padded_table_is_sound(shared_data, tmp_path, kind):
    tokenizer = load_tokenizer(shared_data / "tokenizers/ernie-1.0-zh")
    model = replace(random_checkpoint("ernie", vocab_size=18_000), tokenizer=tokenizer)
    model.backbone["word_embeddings"][tokenizer.vocab_size :] = 0
    assert load_checkpoint(write(kind, tmp_path, model)).tokenizer.vocab_size == 17_964


@pytest.mark.parametrize("kind", ["unchecked", "foreign"])
def test_the_user_can_vouch_for_much_padding(tmp_path, kind):
    write(kind, tmp_path, random_checkpoint("ernie", vocab_size=100))
    with pytest.raises(FileError, match='put "vocabulary_size": 32 in tokenizer_config'):
        load_checkpoint(tmp_path)
    edit_json(tmp_path / "tokenizer_config.json", vocabulary_size=32)
    assert load_checkpoint(tmp_path).config.vocab_size == 100
