"""The `xlnet-ernie` command."""

import io
import logging
import os
import sys
from importlib import import_module
from typing import Annotated

import typer

from xlnet_ernie import __version__
from xlnet_ernie.cli.help import COMMANDS, Command, Commands
from xlnet_ernie.cli.process import hide_library_messages, share_gpus, show_library_messages, use_onednn
from xlnet_ernie.errors import UserError, memory_advice, shown

app = typer.Typer(
    cls=Commands,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _name in COMMANDS:
    _module = import_module(f"xlnet_ernie.cli.{_name}")
    app.command(_name, cls=getattr(_module, "Command", Command))(getattr(_module, _name))


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _start(
    context: typer.Context,
    verbose: Annotated[bool, typer.Option("--verbose", help="Also show TensorFlow's own messages.")] = False,
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """From a few labels and unlabelled text to a served model. COMMAND --help has each one's options."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if context.invoked_subcommand not in ("export", "serve"):
        use_onednn()
    if context.invoked_subcommand not in ("pretrain", "finetune", "distill", "demo", "doctor"):
        share_gpus()
    if verbose:
        show_library_messages()
    else:
        hide_library_messages()
    log = logging.getLogger("xlnet_ernie")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar puts its own stream there to keep lines above it.
        prefix = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        print(prefix + shown(self.format(record)), file=sys.stderr, flush=True)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        with memory_advice("Give fewer rows at a time, or lower --max-length or --max-windows"):
            app(prog_name="xlnet-ernie")
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:  # a full disk, or a file that may not be read
        place = f"{error.filename}: " if error.filename else ""
        print(shown(f"error: {place}{error.strerror or error}"), file=sys.stderr)
        sys.exit(2)
