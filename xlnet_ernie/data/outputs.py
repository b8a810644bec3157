"""Knowing what we wrote, so that it is never read as the user's text."""

from pathlib import Path

from xlnet_ernie.data.stored import read_bytes

# A file at the top of each kind of folder, and words that it holds where its name is a common one.
_MARKERS = {
    "xlnet_ernie.json": b"",  # a model
    "prepared-corpus.json": b"",
    "saved_model.pb": b"",  # a version of an export
    "tokenizer_config.json": b"",
    "config.json": b'"model_type"',  # Hugging Face layout
    "run.json": b'"recipe"',  # a pre-training run, from its start
    "state.json": b'"format_version"',  # a checkpoint
}
_REPORT = b'<meta name="generator" content="xlnet-ernie report">'


def is_output(path: Path) -> bool:
    """Whether it is the folder of a model, run, export or prepared corpus, or the page of a report.

    All else that a run or an export keeps in its folder is hidden, or is such a folder itself.
    """
    if not path.is_dir():
        return _holds(path, _REPORT, 100)
    return any(_holds(path / name, words, 100_000) for name, words in _MARKERS.items())


def _holds(path: Path, words: bytes, within: int) -> bool:
    return path.is_file() and (not words or words in read_bytes(path, within))
