"""The `pretrain` command."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from xlnet_ernie.cli import devices
from xlnet_ernie.cli.options import Json, Out, existing, print_pretraining

if TYPE_CHECKING:
    from xlnet_ernie.training.probe import Probe


def pretrain(
    context: typer.Context,
    corpus: Annotated[list[str], typer.Argument(help="Files, folders or globs, or one prepared folder.")],
    out: Out,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings in YAML. Options override them.")
    ] = None,
    start_from: Annotated[
        str | None,
        typer.Option("--from", metavar="MODEL", help="Go on from this model, rehearsing its tasks."),
    ] = None,
    backbone: Annotated[
        str | None,
        typer.Option(metavar="FAMILY", help="Such as xlnet, ernie or mpnet.", show_default="xlnet"),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(metavar="tiny|small|base|large", show_default="small", help="Of a new model."),
    ] = None,
    tasks: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="In the order they join.", show_default="all that suit the corpus"),
    ] = None,
    drop_tasks: Annotated[
        str | None,
        typer.Option(metavar="A,B", help="Tasks of the --from model to give up, with their heads."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(metavar="N", help="Over all tasks.", show_default="10000")
    ] = None,
    minutes: Annotated[
        float | None, typer.Option(metavar="N", help="In place of --steps: as many as take about this long.")
    ] = None,
    batch_size: Annotated[
        int | None,
        typer.Option(
            metavar="N", show_default="16; more for short texts or a sentence encoder", help="Rows in a step."
        ),
    ] = None,
    length: Annotated[
        int | None, typer.Option(metavar="N", help="Tokens in a row.", show_default="by size or text")
    ] = None,
    held_out_rows: Annotated[
        int | None,
        typer.Option(metavar="N", help="Rows to score each task on.", show_default="65,536 tokens' worth"),
    ] = None,
    learning_rate: Annotated[
        float | None, typer.Option(metavar="X", show_default="by width", help="The peak rate.")
    ] = None,
    lexicon: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Names and terms, one a line, as knowledge spans.")
    ] = None,
    no_lexicon: Annotated[
        bool, typer.Option("--no-lexicon", help="Go on without the lexicon of the --from model.")
    ] = False,
    max_unknown: Annotated[
        float | None,
        typer.Option(metavar="X", help="The largest share of unknown tokens.", show_default="0.1"),
    ] = None,
    text: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="A table's texts, by name or by number from 1.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The files' encoding, such as gb18030 or shift_jis.")
    ] = None,
    probe: Annotated[
        Path | None,
        typer.Option(
            callback=existing,
            metavar="FILE",
            help="A labelled file or a BEIR folder to score the encoder on. The best weights are kept.",
        ),
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", show_default="0", help="Decides the weights and the batches.")
    ] = None,
    accumulate: Annotated[int | None, devices.ACCUMULATE] = None,
    precision: devices.Precision = None,
    xla: devices.Xla = None,
    recompute: devices.Recompute = None,
    tpu: devices.Tpu = None,
    checkpoint_every: Annotated[int | None, devices.CHECKPOINT_EVERY] = None,
    keep_checkpoints: Annotated[int | None, devices.KEEP_CHECKPOINTS] = None,
    as_json: Json = False,
) -> None:
    """Pre-train an encoder, adding tasks stage by stage. The same command again resumes."""
    from xlnet_ernie.checkpoints.source import check_source
    from xlnet_ernie.corpus.source import Corpus
    from xlnet_ernie.pretraining.recipe import Recipe
    from xlnet_ernie.pretraining.run_folder import RunFolder

    given = {name: value for name, value in context.params.items() if name in Recipe.model_fields}
    settings = Recipe.load(recipe, **given | {"no_lexicon": no_lexicon or None})
    if settings.start_from is not None:
        check_source(settings.start_from)
    source = Corpus(*corpus, lexicon=settings.lexicon, text=text, encoding=encoding)
    run = RunFolder(out, settings, source.fingerprint, source.checksums())
    with devices.as_worker() as is_chief:
        scorer = _read_probe(probe) if probe else None
        with run.opened():
            from xlnet_ernie.pretraining.run import pretrain as train

            summary = train(source, run, settings, tpu, scorer)
    if not is_chief:
        return
    if as_json:
        print(json.dumps(summary))
    else:
        print_pretraining(summary)
        if probed := summary.get("probe"):
            outcome = "{after:.4f} after" if probed["helped"] else "and adapting did not help"
            print(f"\nprobe: {{metric}} {{before:.4f}} before, {outcome}".format(**probed))


def _read_probe(path: Path) -> "Probe":
    from xlnet_ernie.finetuning.probe import make_probe

    return make_probe(path)
