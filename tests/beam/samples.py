import json
from pathlib import Path

from tests.samples import labelled

MODEL = Path(__file__).parents[1] / "compatibility/stored/1/models/classify"


def write_corpus(folder):
    folder.mkdir()
    texts = labelled(600)[0]
    records = [{"title": texts[n], "text": "\n".join(texts[n : n + 4]) + f" {n}."} for n in range(0, 600, 4)]
    for number in range(3):
        (folder / f"{number}.jsonl").write_text("".join(json.dumps(x) + "\n" for x in records[number::3]))
    return folder


def texts_file(folder):
    rows = [
        {"id": f"r{number}", "text": f"{text} {number}", "text_pair": text}
        for number, text in enumerate(labelled(10)[0])
    ]
    (path := folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def answers(folder):
    return [
        json.loads(line) for path in sorted(folder.glob("*.jsonl")) for line in path.read_text().splitlines()
    ]
