"""How `--help` is laid out: the commands along a user's path, each with an example, and rare flags last."""

from typing import Any, NamedTuple

from typer.core import TyperCommand, TyperGroup

from xlnet_ernie.cli import columns


class Entry(NamedTuple):
    summary: str
    example: str  # what follows the command's name
    usual: str = ""  # the flags that come first, beside those of the example


MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PATH = {
    "Start": {
        "demo": Entry("See the whole path, with no download.", "--out runs/demo"),
        "doctor": Entry("Check that this machine can train and serve.", "--size tiny"),
    },
    "Train": {
        "inspect": Entry(
            "Show how a file is read, or what a model is.", "train.csv --task classify", "--from"
        ),
        "suggest": Entry("Pick the texts to label next.", f"{MINILM} texts.csv --csv", "--count --skip"),
        "finetune": Entry(
            "Learn from labels, and from unlabelled text.",
            f"train.csv --task classify --from {MINILM} --out runs/intents",
            "--unlabelled --eval --add-classes --add-head --epochs --max-length --limit --overwrite",
        ),
        "distill": Entry(
            "Make a smaller student, or an XLNet.",
            "runs/intents texts.csv --out runs/small",
            "--layers --steps --backbone",
        ),
    },
    "Check": {
        "evaluate": Entry("Score a model on labelled text.", "runs/intents test.csv", "--errors --head"),
        "predict": Entry("Answer each row of a file.", "runs/intents new.csv --csv", "--keep --head"),
        "compare": Entry("Score two models on one file.", "runs/intents runs/small test.csv", "--max-drop"),
        "report": Entry("Write a page about a run.", "runs/intents", "--out --data"),
    },
    "Serve": {
        "export": Entry(
            "Publish a model's next version.", "runs/small --int8 --out models/intents", "--normalize"
        ),
        "serve": Entry(
            "Answer over gRPC and REST.", "models/intents --rest-port 8501", "--name --host --port"
        ),
        "query": Entry("Ask a running server.", '"my card has not arrived"', "--target --name --signature"),
        "convert": Entry(
            "Write a model in Hugging Face layout.", "runs/intents --out converted", "--encoder-only"
        ),
    },
    "Pre-train": {
        "prepare": Entry(
            "Tokenize a corpus once.", "notes/ --out corpus", "--tokenizer --vocab-size --lexicon"
        ),
        "pretrain": Entry(
            "Train an encoder on your own text.",
            "notes/ --size tiny --minutes 5 --out runs/base",
            "--from --recipe --backbone --tasks --steps --probe",
        ),
        "fill": Entry("Fill in blanks.", 'runs/base "They moved to [MASK]."'),
        "score": Entry("Give each text's log-likelihood.", 'runs/base "The cat sat."'),
    },
}
COMMANDS = {name: entry for group in PATH.values() for name, entry in group.items()}
_ALWAYS_USUAL = ("--json", "--help")


def example(name: str) -> str:
    return f"xlnet-ernie {name} {COMMANDS[name].example}"


def sections(command: Any, context: Any) -> dict[str, list[tuple[str, str]]]:
    """A command's arguments and options with their help, under their headings."""
    entry = COMMANDS[command.name]
    usual = {*entry.example.split(), *entry.usual.split(), *_ALWAYS_USUAL}
    found: dict[str, list[tuple[str, str]]] = {
        title: [] for title in ("Arguments", "Options", "If a file is ambiguous", "Rarely needed")
    }
    arguments, options, of_files, rare = found.values()
    for each in command.get_params(context):
        if record := each.get_help_record(context):
            if each.param_type_name == "argument":
                arguments.append(record)
            elif usual.intersection(each.opts):
                options.append(record)
            else:
                (of_files if each.name in columns.FLAGS and command.name != "query" else rare).append(record)
    return {title: records for title, records in found.items() if records}


class Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS)) + 2
        for title, group in PATH.items():
            with formatter.section(title):
                for name, entry in group.items():  # An example is never wrapped, so that it can be copied.
                    formatter.write(f"  {name:{width}}{entry.summary}\n  {'':{width}}  {example(name)}\n")


class Command(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Example"):
            formatter.write(f"  {example(str(self.name))}\n")
        for title, records in sections(self, ctx).items():
            with formatter.section(title):
                formatter.write_dl(records)
