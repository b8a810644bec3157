"""All that users' programs may depend on, a line each. Run as a module, it prints public.txt."""

import inspect
import re
from operator import attrgetter

import pydantic
import typer

import xlnet_ernie as xe
from tests.finetuning.small import untrained
from xlnet_ernie import client, server
from xlnet_ernie.cli import stock_flags
from xlnet_ernie.cli.main import app
from xlnet_ernie.pretraining.recipe import Recipe
from xlnet_ernie.text.tokenizer import Tokenizer
from xlnet_ernie.training.fitting import FittedModel

MODULES = {"xe": xe, "xe.tasks": xe.tasks, "xe.layers": xe.layers, "client": client, "server": server}
_ENCODER = "from_pretrained embed encode_document save_pretrained"
_TASK = f"{_ENCODER} dataset compile fit is_chief"
# These are made for users and not by them, so their constructors are private.
MADE = {
    xe.TextEncoder: _ENCODER,
    xe.TextClassifier: f"{_TASK} classify",
    xe.TextRegressor: f"{_TASK} regress adapt",
    xe.Ranker: f"{_TASK} rank",
    xe.MultipleChoice: f"{_TASK} choose",
    xe.Tagger: f"{_TASK} tag",
    xe.QuestionAnswerer: f"{_TASK} ask",
    xe.Pretrainer: "from_scratch from_pretrained compile fit evaluate save_pretrained is_chief",
    xe.tasks.Text: (
        "documents random_document random_sentence sentences document_of paragraph_of passage onwards"
    ),
    xe.tasks.Passage: "of joined",
    xe.tasks.Row: "",
    Tokenizer: "encode decode tokenize_with_offsets",
}
MEMBERS = MADE | {
    xe.EncoderConfig: "of_size",
    xe.XLNet: "call",
    xe.Ernie: "call",
    xe.tasks.SentenceTask: "example unmet_need make_head loss",
    xe.tasks.TokenTask: "targets unmet_need make_head loss",
    xe.layers.Attention: "call",
    xe.layers.RelativeAttention: "call",
    xe.layers.TwoStreamAttention: "call",
    xe.layers.RecurrentMemory: "call empty",
    client.Client: "predict signatures close",
    server.Tls: "from_files",
}


def public():
    """Each name, and what it stands for."""
    named = {
        f"{at}.{name}": getattr(module, name) for at, module in MODULES.items() for name in module.__all__
    }
    for name, value in (named | {"tokenizer": Tokenizer}).items():
        yield name, value
        yield from ((f"{name}.{member}", getattr(value, member)) for member in MEMBERS.get(value, "").split())


def python_lines():
    for name, value in public():
        if inspect.isclass(value) and issubclass(value, pydantic.BaseModel):
            yield from _keys(name, value)
        elif isinstance(value, int):
            yield f"{name} = {value}"
        elif not callable(value) or value in MADE or value is xe.UserError:
            yield name
        else:
            yield f"{name}{_arguments(value)}"
    yield f"every task's compile{_arguments(FittedModel.compile)}"
    yield from _keys("recipe", Recipe)


def command_lines():
    group = typer.main.get_command(app)
    for name, command in {"xlnet-ernie": group, **group.commands}.items():
        for each in command.params:
            kind = "a switch" if getattr(each, "is_flag", False) else "a value"
            default = "needed" if each.required else f"by default {each.default!r}"
            yield f"{name} {'/'.join(each.opts + each.secondary_opts)}: {kind}, {default}"
    yield from (f"serve --{name}" for name in [*stock_flags.FLAGS, *stock_flags.WITHOUT_EFFECT])


def models():
    start, two = untrained("ernie"), ["a", "b"]
    return {
        "no task": xe.TextEncoder.from_pretrained(start),
        "classify": xe.TextClassifier.from_pretrained(start, two),
        "classify pairs, multi-label": xe.TextClassifier.from_pretrained(
            start, two, pair=True, multi_label=True
        ),
        "regress": xe.TextRegressor.from_pretrained(start),
        "rank": xe.Ranker.from_pretrained(start),
        "choice": xe.MultipleChoice.from_pretrained(start),
        "tag": xe.Tagger.from_pretrained(start, two),
        "qa": xe.QuestionAnswerer.from_pretrained(start),
    }


def signature_lines():
    for task, model in models().items():
        assert attrgetter("backbone.config", "backbone.blocks", "tokenizer.vocab_size")(model)
        yield f"{task} has {', '.join(model.signatures())}"
        function = model.traced("serving_default").get_concrete_function()
        inputs = {spec.name: spec for spec in model.signatures()["serving_default"].specs}
        for verb, tensors in {"takes": inputs, "gives": function.structured_outputs}.items():
            for name, tensor in sorted(tensors.items()):
                yield f"{task} {verb} {name}: {tensor.dtype.name}, rank {tensor.shape.rank}"


def lines():
    return [*python_lines(), *command_lines(), *signature_lines()]


def _keys(name, settings):
    for key, field in settings.model_fields.items():
        default = field.get_default(call_default_factory=True, validated_data={})
        yield f"{name} {field.alias or key}: {'needed' if field.is_required() else repr(default)}"


def _arguments(function):
    own = inspect.signature(function.__init__ if hasattr(function, "get_config") else function).parameters
    bare = inspect.Signature([x.replace(annotation=x.empty) for name, x in own.items() if name != "self"])
    return re.sub(r"<(\w+\.\w+): .*>", r"\1", str(bare))  # an enum's value is its library's business


if __name__ == "__main__":
    print(*lines(), sep="\n")
