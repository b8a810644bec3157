"""The `prepare` command."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xlnet_ernie.cli.options import Beam, CorpusEncoding, CorpusText, Json, Out, Overwrite, print_table
from xlnet_ernie.errors import UserError, shown
from xlnet_ernie.text.coverage import MAX_UNKNOWN

if TYPE_CHECKING:
    from xlnet_ernie.corpus.split import Split

DEFAULT_VOCAB_SIZE = 8000


def prepare(
    corpus: Annotated[
        list[str],
        typer.Argument(
            help="Files, folders or globs: text, Markdown, JSON Lines or WikiExtractor output. Or tables."
        ),
    ],
    out: Out,
    tokenizer: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Use the tokenizer of this model folder or hub name.")
    ] = None,
    vocab_size: Annotated[
        int | None,
        typer.Option(
            min=32,
            max=1_000_000,
            help="Train a vocabulary of at most this many pieces.",
            show_default=str(DEFAULT_VOCAB_SIZE),
        ),
    ] = None,
    lexicon: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Names and terms, one a line, to treat as knowledge spans."),
    ] = None,
    text: CorpusText = None,
    encoding: CorpusEncoding = None,
    max_unknown: Annotated[
        float, typer.Option(min=0, max=1, help="Stop if a larger share of the tokens is unknown.")
    ] = MAX_UNKNOWN,
    beam: Beam = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Tokenize a corpus once, for any number of pre-training runs."""
    from xlnet_ernie.corpus.prepare import prepare_files
    from xlnet_ernie.corpus.prepared import check_replaceable
    from xlnet_ernie.corpus.raw import RawFiles
    from xlnet_ernie.data.rejects import setting_aside

    if tokenizer is not None and vocab_size is not None:
        raise UserError("Give --tokenizer or --vocab-size, not both: a model's vocabulary has its own size.")
    workers = None
    if beam is not None:
        from xlnet_ernie.beam.preparing import BeamWorkers

        workers = BeamWorkers(beam)
    with setting_aside() if workers else nullcontext():  # The workers will meet these records again.
        raw = RawFiles(corpus, lexicon, text, encoding)
    check_replaceable(out, overwrite)  # before a model is fetched
    given = None
    if tokenizer is not None:
        from xlnet_ernie.checkpoints.loading import load_model_tokenizer

        given = load_model_tokenizer(tokenizer)
    prepared = prepare_files(
        raw, out, given, vocab_size or DEFAULT_VOCAB_SIZE, overwrite, max_unknown, workers
    )

    sides = {"train": _summary(prepared.train), "held_out": _summary(prepared.held_out)}
    pieces = prepared.tokenizer.vocab_size
    if as_json:
        print(
            json.dumps(
                {"out": shown(out), "vocab_size": pieces, "fingerprint": prepared.fingerprint, **sides}
            )
        )
        return
    print(f"Prepared {shown(out)}, with a vocabulary of {pieces:,} pieces.\n")
    rows = [[name, *(f"{side[name]:,}" for side in sides.values())] for name in sides["train"]]
    print_table([["", "train", "held out"], *rows])


def _summary(split: "Split") -> dict[str, int]:
    from xlnet_ernie.corpus.split import ENTITY_START, PHRASE_START, WORD_START

    return {
        "documents": len(split.document_starts) - 1,
        "sentences": len(split.sentence_starts) - 1,
        "words": split.flag_counts[WORD_START],
        "tokens": split.token_count,
        "phrases": split.flag_counts[PHRASE_START],
        "entities": split.flag_counts[ENTITY_START],
    }
