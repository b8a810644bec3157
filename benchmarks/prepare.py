"""Speed and peak memory of `prepare`, once the vocabulary exists.

    python benchmarks/prepare.py CORPUS [--megabytes 12] [--tokenizer FOLDER]

Speed is measured on CORPUS as it is. Memory is measured on two corpora made by repeating its documents,
one ten times the other. The larger is also prepared by one Beam worker and by two, each with one thread,
whose start-up counts. Every measurement has a process of its own. A megabyte is 10**6 bytes of UTF-8
text, without markup or compression. The exit status is 1 if a target is missed.
"""

import argparse
import itertools
import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple, TypeVar

from xlnet_ernie.data.corpora import Document
from xlnet_ernie.data.corpora.formats import read_documents
from xlnet_ernie.data.corpora.sources import find_files

FILES = 12
LEAST_BEAM_GAIN = 1.6
MOST_MEMORY_GROWTH = 0.25

Result = TypeVar("Result")


class Measurement(NamedTuple):
    start_up: float  # seconds to import TensorFlow and load the tokenizer
    seconds: float
    cpu_seconds: float
    peak_megabytes: float


def train_vocabulary(corpus: str, folder: Path) -> None:
    from xlnet_ernie.text.vocabulary import train_tokenizer

    paragraphs = (text for document in documents(corpus) for text in document.paragraphs)
    train_tokenizer(paragraphs, 8000).save(folder)


def measure(corpus: str, tokenizer_folder: Path, out: Path, beam_workers: int = 0) -> Measurement:
    launched = time.perf_counter()
    from xlnet_ernie.corpus.prepare import prepare_files
    from xlnet_ernie.corpus.raw import RawFiles
    from xlnet_ernie.text.loading import load_tokenizer

    tokenizer, workers = load_tokenizer(tokenizer_folder), []
    if beam_workers:
        from few_labels import THREADS

        from xlnet_ernie.beam.preparing import BeamWorkers

        os.environ.update(dict.fromkeys(THREADS, "1"))
        workers = [BeamWorkers(f"--direct_num_workers={beam_workers} --direct_running_mode=multi_processing")]
    started, cpu = time.perf_counter(), time.process_time()
    prepare_files(RawFiles(corpus), out, tokenizer, tokenizer.vocab_size, True, None, *workers)
    # Without Beam the workers are threads, so this one process holds all the memory.
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measurement(
        started - launched, time.perf_counter() - started, time.process_time() - cpu, peak / 1e6
    )


def in_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def documents(corpus: str) -> Iterator[Document]:
    return (document for path in find_files([corpus]) for document in read_documents(path))


def megabytes(document: Document) -> float:
    return sum(len(text.encode()) + 1 for text in document.paragraphs) / 1e6


def write_repeated(corpus: str, size: float, folder: Path) -> float:
    """Write about `size` megabytes, numbering the copies so that no two documents are equal."""
    folder.mkdir()
    written = 0.0
    copies = ((copy, document) for copy in itertools.count(1) for document in documents(corpus))
    for number in range(1, FILES + 1):
        with (folder / f"{number:02d}.jsonl").open("w", encoding="utf-8") as file:
            while written < size * number / FILES:
                copy, document = next(copies)
                text = "\n".join([*document.paragraphs, f"Copy {copy}."])
                print(json.dumps({"title": document.title, "text": text}, ensure_ascii=False), file=file)
                written += megabytes(document)
    return written


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", help="a file, folder or glob of English text")
    parser.add_argument("--megabytes", type=float, default=12, help="the smaller of the two repeated corpora")
    parser.add_argument("--tokenizer", type=Path, help="a tokenizer's folder; by default one is trained")
    options = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        tokenizer = options.tokenizer or scratch / "tokenizer"
        if options.tokenizer is None:
            in_new_process(train_vocabulary, options.corpus, tokenizer)
        print("| Corpus | MB | Start-up, s | Preparing, s | MB/s | CPU s/MB | Peak memory, MB |")
        print("|---|---|---|---|---|---|---|")

        def row(title: str, corpus: str, size: float, beam_workers: int = 0) -> Measurement:
            result = in_new_process(measure, corpus, tokenizer, scratch / "prepared", beam_workers)
            print(
                f"| {title} | {size:.1f} | {result.start_up:.1f} | {result.seconds:.1f} "
                f"| {size / result.seconds:.2f} | {result.cpu_seconds / size:.2f} "
                f"| {result.peak_megabytes:.0f} |",
                flush=True,
            )
            return result

        row("as given", options.corpus, sum(map(megabytes, documents(options.corpus))))
        peaks = []
        for times in (1, 10):
            size = write_repeated(
                options.corpus, times * options.megabytes, repeated := scratch / f"{times}x"
            )
            peaks.append(row(f"{times}x", str(repeated), size).peak_megabytes)
        one, two = (row(f"10x, Beam workers: {n}", str(repeated), size, n).seconds for n in (1, 2))

    growth = peaks[1] / peaks[0] - 1
    print(f"\nPeak memory at ten times the corpus: {growth:+.1%} (target: under {MOST_MEMORY_GROWTH:.0%})")
    print(f"Two Beam workers: {one / two:.2f} times one (target: {LEAST_BEAM_GAIN})")
    return 0 if growth < MOST_MEMORY_GROWTH and one / two >= LEAST_BEAM_GAIN else 1


if __name__ == "__main__":
    sys.exit(main())
