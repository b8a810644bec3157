"""Writes an example of each stored format, and its outputs, into the folder that is its argument."""

import json
import re
import shutil
import sys
import tempfile
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import keras

import xlnet_ernie as xe
from tests.compatibility import stored
from tests.models.toy import randomize
from xlnet_ernie.checkpoints.checkpoint import Checkpoint
from xlnet_ernie.checkpoints.embedding import Embedding, EmbeddingRecord
from xlnet_ernie.checkpoints.folder import write_model
from xlnet_ernie.checkpoints.record import read_record
from xlnet_ernie.checkpoints.store import Store
from xlnet_ernie.cli.main import app
from xlnet_ernie.finetuning.continual.sample import read_sample
from xlnet_ernie.text.wordpiece import WordPieceTokenizer

REPOSITORY = Path(__file__).parents[2]
RECIPE = """format_version: 2
size: tiny
encoder: {layers: 1, width: 8, heads: 2, feed_forward: 12, dropout: 0.1, initializer_range: 0.2}
tasks:
  - permutation_lm
  - {name: sentence_distance, join: [{name: knowledge_masking, weight: 2}]}
steps: 12
minutes: null
length: 24
mem_len: 6
batch_size: 4
held_out_rows: 16
checkpoint_every: 8
keep_checkpoints: 1
"""


def command(text):
    app(text.split(), standalone_mode=False)


def interrupted(text, folder, step, out):
    """Keeps the run as it stood at a checkpoint, and returns its command and what it held then."""
    save = Store.save

    def save_and_copy(store, at, state):
        save(store, at, state)
        if at == step and not (out / folder).exists():  # in its first stage
            shutil.copytree(folder, out / folder, ignore=shutil.ignore_patterns(".*", "logs"))

    with patch.object(Store, "save", save_and_copy), stored.state_after(step) as state:
        command(text)
    return {"command": text, "state": state}


def write_inputs():
    """The prose of two pages, and its lines with labels."""
    rows = [
        {"text": line.strip(), "label": ["even", "odd"][len(line) % 2]}
        for page in ("docs/pretraining.md", "README.zh.md")
        for line in re.findall(
            r"[^\n。|]+。?", re.sub(r"(?s)```.*?```|\]\(.*?\)", "", (REPOSITORY / page).read_text())
        )
        if len(line) > 5
    ]
    Path("lines.jsonl").write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    documents = ["\n".join(row["text"] for row in rows[at : at + 4]) for at in range(0, len(rows), 4)]
    Path("text.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in documents))
    Path("recipe.yaml").write_text(RECIPE)


def write_heads(folder):
    """Each task on the other backbone and the other tokenizer, with random weights."""
    letters = sorted(set("".join(stored.PROBES).lower().replace(" ", "")))
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{x}" for x in letters)]
    shape = {"layers": 1, "width": 8, "heads": 2, "feed_forward": 12, "max_positions": 64}
    config = xe.EncoderConfig.of_size("ernie", "tiny", len(pieces), **shape)
    start = Checkpoint(config, WordPieceTokenizer(pieces), {})
    models = [
        xe.TextClassifier.from_pretrained(start, ["甲", "b"], pair=True, multi_label=True, max_windows=2),
        xe.TextRegressor.from_pretrained(start),
        xe.Ranker.from_pretrained(start),
        xe.MultipleChoice.from_pretrained(start),
        xe.Tagger.from_pretrained(start, ["甲", "b"]),
        xe.QuestionAnswerer.from_pretrained(start, abstains=True),
    ]
    for model in map(randomize, models):
        if model.task == "regress":
            model.adapt([10, 30])
        model.save_pretrained(folder / model.task)
    models[0].save(folder / "classify.keras")
    settings = EmbeddingRecord(pooling=("cls", "max"), dense=[{"units": 5}], prompts={"query": "the "})
    encoder = xe.TextEncoder.from_pretrained(replace(start, embedding=Embedding(settings, {})))
    randomize(encoder).save_pretrained(folder / "embed")


def write_several(folder):
    """A classifier that has gained a class, and then a tagger and a regressor, with a sample of its rows."""
    rows = [json.loads(line) for line in Path("lines.jsonl").read_text().splitlines()]
    Path("more.jsonl").write_text("".join(json.dumps(row | {"label": "新"}) + "\n" for row in rows[:6]))
    start = "--task classify --max-length 24 --max-unknown 1 --max-windows 1"
    command(f"finetune lines.jsonl {start} --from models/xlnet --out first --epochs 1 --limit 20")
    command(f"finetune more.jsonl {start} --from first --add-classes --out {folder} --keep-sample 2")
    model, sample = xe.TaskModel.from_pretrained(folder), read_sample(folder)
    model.add_head("places", "tag", labels=["甲", "b"], max_length=16)
    model.add_head("stars", "regress", scale=[3, 2], pooling="cls")
    for name in ("places", "stars"):
        randomize(model.heads[name])
    write_model(model.checkpoint(), folder, read_record(folder), sample=sample)


def main(out):
    out.mkdir(parents=True)
    keras.utils.set_random_seed(0)
    write_inputs()
    command("prepare text.jsonl --vocab-size 400 --out corpus")
    expected = {"corpus": stored.of_corpus(Path("corpus"))}
    runs = {"pretraining": interrupted(stored.PRETRAIN, "pretraining", 8, out)}
    shutil.copytree("pretraining", "models/xlnet", ignore=shutil.ignore_patterns(".*", "logs", "checkpoints"))
    runs["finetuning"] = interrupted(stored.FINETUNE, "finetuning", 8, out)
    shutil.copytree("finetuning", "models/finetuned", ignore=shutil.ignore_patterns(".*"))
    write_heads(Path("models"))
    write_several(Path("models/several"))
    expected |= {path.as_posix(): stored.of_model(path) for path in sorted(Path("models").iterdir())}
    for name in ("corpus", "models", "recipe.yaml", "lines.jsonl"):
        shutil.move(name, out)
    entries = (f"{json.dumps(name)}: {json.dumps(x, ensure_ascii=False)}" for name, x in expected.items())
    (out / "expected.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")
    (out / "runs.json").write_text(json.dumps(runs, indent=1) + "\n")


if __name__ == "__main__":
    destination = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main(destination)
