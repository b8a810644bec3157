"""Writing one split as it is encoded, in the files that `Split` maps."""

import hashlib
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from xlnet_ernie.corpus.encoding import EncodedBatch
from xlnet_ernie.corpus.split import FLAGS, OFFSET, TITLE_ID, SplitLayout, shard_name, token_record

SHARD_TOKENS = 2**27  # 400 MB. Each mapped shard holds a file open, so they must not be too many.


class SplitWriter:
    """Appends batches to the files in a new folder, and keeps nothing that grows with the corpus."""

    def __init__(self, folder: Path, vocab_size: int) -> None:
        folder.mkdir()
        self._folder, self._vocab_size = folder, vocab_size
        self._counts = np.zeros(vocab_size, OFFSET)
        self._flag_counts = dict.fromkeys(FLAGS, 0)
        self._entries: Counter[str] = Counter()
        self._totals: Counter[str] = Counter()
        self._hashes = defaultdict[str, "hashlib._Hash"](hashlib.sha256)
        for name in ("sentences", "paragraphs", "documents", "titles"):
            self._append(f"{name}.bin", np.zeros(1, OFFSET))
        self._append("title-tokens.bin", np.zeros(0, TITLE_ID))

    def add(self, batch: EncodedBatch) -> None:
        self._append_tokens(batch.ids, batch.flags)
        self._append_offsets("sentences", batch.sentence_lengths)
        self._append_offsets("paragraphs", batch.paragraph_lengths)
        self._append_offsets("documents", batch.document_lengths)
        self._append_offsets("titles", batch.title_lengths)
        self._append("title-tokens.bin", batch.title_ids.astype(TITLE_ID))
        self._counts += np.bincount(batch.ids, minlength=self._vocab_size)
        for flag in FLAGS:
            self._flag_counts[flag] += int(np.count_nonzero(batch.flags & flag))

    def finish(self) -> SplitLayout:
        self._append("counts.bin", self._counts)
        return SplitLayout(
            vocab_size=self._vocab_size,
            shard_tokens=SHARD_TOKENS,
            tokens=self._totals["sentences"],
            sentences=self._entries["sentences"],
            paragraphs=self._entries["paragraphs"],
            documents=self._entries["documents"],
            title_tokens=self._totals["titles"],
            flag_counts=self._flag_counts,
        )

    @property
    def fingerprint(self) -> str:
        """A hash of what was written, however it was cut into batches and shards."""
        parts = b"".join(self._hashes[name].digest() for name in sorted(self._hashes))
        return hashlib.sha256(parts).hexdigest()

    def _append_tokens(self, ids: np.ndarray, flags: np.ndarray) -> None:
        records = np.empty(len(ids), token_record(self._vocab_size))
        records["id"], records["flags"] = ids, flags
        position = self._totals["sentences"]
        while len(records):
            shard, used = divmod(position, SHARD_TOKENS)
            fitting, records = np.split(records, [SHARD_TOKENS - used])
            self._append(shard_name(shard), fitting, stream="tokens")
            position += len(fitting)

    def _append_offsets(self, name: str, lengths: np.ndarray) -> None:
        self._append(f"{name}.bin", self._totals[name] + np.cumsum(lengths, dtype=OFFSET))
        self._entries[name] += len(lengths)
        self._totals[name] += int(lengths.sum())

    def _append(self, name: str, values: np.ndarray, stream: str | None = None) -> None:
        content = values.tobytes()
        self._hashes[stream or name].update(content)
        with (self._folder / name).open("ab") as file:
            file.write(content)
