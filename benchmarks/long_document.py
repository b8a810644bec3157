"""Time and peak memory of `encode_document` for a text and one ten times as long.

    python benchmarks/long_document.py CORPUS

It exits with 1 unless the time is at most 11 times as much, and peak memory grows by no more than the output.
"""

import argparse
import multiprocessing
import os
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import islice

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import xlnet_ernie as xe
from xlnet_ernie.data.corpora.formats import read_documents
from xlnet_ernie.data.corpora.sources import find_files

REPEATS = 3


def measure(tokenizer, text, size):
    """Runs in a process of its own, so that the peak is this text's."""
    config = xe.EncoderConfig.of_size("xlnet", size, tokenizer.vocab_size)
    encoder = xe.TextEncoder(xe.XLNet(config), tokenizer, max_length=128)
    for length in (3_000, 3_100):  # traces full segments and short last ones
        encoder.encode_document(text[:length])
    seconds = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        hidden = encoder.encode_document(text)
        seconds.append(time.perf_counter() - started)
        tokens, output_bytes = len(hidden), hidden.nbytes
        del hidden
    return (
        tokens,
        statistics.median(seconds),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024,
        output_bytes,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("--size", default="small")
    parser.add_argument("--characters", type=int, default=50_000, help="of the shorter text")
    options = parser.parse_args()

    from xlnet_ernie.text.vocabulary import train_tokenizer

    documents = (document for path in find_files([options.corpus]) for document in read_documents(path))
    paragraphs = [paragraph for document in islice(documents, 50) for paragraph in document.paragraphs]
    tokenizer = train_tokenizer(paragraphs, 8_000)
    text = " ".join(paragraphs)[: options.characters]

    results = []
    print("| Tokens | Seconds | Peak memory, MB | Output, MB |\n|---|---|---|---|")
    for copies in (1, 10):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results.append(
                process.submit(measure, tokenizer, " ".join([text] * copies), options.size).result()
            )
        tokens, seconds, peak, output = results[-1]
        print(f"| {tokens:,} | {seconds:.2f} | {peak / 1e6:,.0f} | {output / 1e6:,.0f} |")
    (_, short_seconds, short_peak, _), (_, seconds, peak, output) = results
    print(f"\nTime x{seconds / short_seconds:.2f}; peak memory +{(peak - short_peak) / 1e6:,.0f} MB")
    return seconds <= 11 * short_seconds and peak - short_peak <= output


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
