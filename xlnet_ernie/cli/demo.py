"""The `demo` command."""

import tempfile
import textwrap
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

import typer

from xlnet_ernie.cli.options import expanded, print_pretraining, print_table
from xlnet_ernie.errors import shown
from xlnet_ernie.storage import push

if TYPE_CHECKING:
    from xlnet_ernie.demo.walkthrough import Outcome

ANSWERS_SHOWN = 8


def demo(
    out: Annotated[
        Path | None,
        typer.Option(callback=expanded, metavar="DIR", help="Keep the data, the models and the export here."),
    ] = None,
) -> None:
    """From a few labels and unlabelled text to a served answer, on text that comes with Python."""
    from xlnet_ernie.files import check_output_folder

    if out is not None:
        check_output_folder(out)
        out.mkdir(parents=True, exist_ok=True)

    from xlnet_ernie.demo.walkthrough import run_demo

    with tempfile.TemporaryDirectory(prefix="xlnet-ernie-demo-") as scratch:
        _print(run_demo(out or Path(scratch)))
    if out is not None:
        push(out)
        print(f"\nEverything is in {shown(out)}. Its folder docstrings is ready for `xlnet-ernie serve`.")


def _print(outcome: "Outcome") -> None:
    print("\nPre-training, beside a guesser that knows only how often each answer comes up:\n")
    print_pretraining(outcome.pretraining)
    answers = outcome.answers
    print(f"\nThe server's first answers for held-out docstrings:\n\n{'answer':<19}{'truth':<13}text")
    for text, truth, label, probability in answers[:ANSWERS_SHOWN]:
        print(f"{label:<12}{probability:>4.0%}   {truth:<13}{textwrap.shorten(text, 64, placeholder=' ...')}")
    accuracy = fmean(answer.label == answer.true_label for answer in answers)
    print(f"\nAccuracy on {len(answers)} held-out docstrings:\n")
    print_table(
        [
            [f"{outcome.labels} labels alone", f"{outcome.labels_alone:.3f}"],
            [f"with pre-training, and {outcome.unlabelled:,} unlabelled docstrings", f"{accuracy:.3f}"],
        ]
    )
