"""Every name, flag and key that a release's manual showed is still there. Additions fail nothing here."""

import inspect
import re
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
import yaml

import xlnet_ernie as xe
from tests.compatibility import stored
from tests.finetuning.small import untrained
from xlnet_ernie import client, server
from xlnet_ernie.cli.main import app
from xlnet_ernie.pretraining.recipe import Recipe

HERE = Path(__file__).parent
DOCUMENTED = yaml.safe_load((HERE / "documented.yaml").read_text())
NAMES = SimpleNamespace(xe=xe, client=client, server=server, recipe=Recipe)
MANUAL = (HERE.parents[1] / "docs/api.md").read_text()


def assert_explained(name, value):
    if callable(value) and name != "call":  # a layer's own docstring gives its shapes
        assert re.search(rf"\b{name}\b", MANUAL), f"{name} is not in the manual"
        text = inspect.getdoc(value) if inspect.ismethod(value) else value.__doc__  # an override may inherit
        assert text and not re.match(r"\w+\(", text), name  # one that Python made up


def assert_offers(owner, entry):
    """`entry` is a dotted name, and perhaps the arguments that it can be called with."""
    path, called, arguments = entry.removesuffix(")").partition("(")
    *parents, name = path.split(".")
    for parent in parents:
        owner = getattr(owner, parent)
    if name in getattr(owner, "__dataclass_fields__", ()):
        return
    value = getattr(owner, name)
    assert_explained(name, value)
    if not called:
        return

    # Keras's classes show the signature of `__new__`, which takes anything.
    function = value.__init__ if hasattr(value, "get_config") else value
    own = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    words = re.findall(r"\w+=?", arguments)
    places = [word for word in words if not word.endswith("=")]
    keywords = [word[:-1] for word in words if word.endswith("=")]
    inspect.Signature(own).bind(*places, **dict.fromkeys(keywords))
    assert all(word in ("_", each.name) for word, each in zip(places, own, strict=False)), entry
    assert set(keywords) <= {each.name for each in own}, entry  # and not merely swallowed by `**kwargs`


def test_python_names_take_their_arguments():
    for entry in DOCUMENTED["python"]:
        assert_offers(NAMES, entry)


def test_every_public_name_is_in_the_manual_and_has_a_docstring():
    for module in (xe, xe.tasks, xe.layers, client, server):
        for name in module.__all__:
            assert_explained(name, getattr(module, name))


@pytest.mark.parametrize("shown", DOCUMENTED["models"], ids=lambda shown: shown["class"])
@pytest.mark.usefixtures("untraced")
def test_a_model_has_its_methods_and_its_signature(shown):
    load = getattr(xe, shown["class"]).from_pretrained
    assert_explained("from_pretrained", load)
    model = load(model=untrained("ernie"), max_length=32, max_windows=None, **shown.get("given", {}))
    entries = [*DOCUMENTED["every model"], *shown.get("has", ())]
    if shown["class"] != "TextEncoder":
        entries += [*DOCUMENTED["every model with a head"], "compile(optimizer)"]
        model.compile(optimizer="adamw", loss=None, metrics=None, accumulate=2, recompute=True)
    for entry in entries:
        assert_offers(model, entry)

    signatures = model.signatures()
    assert list(signatures["embed"].inputs) == ["text"]
    assert set(signatures["serving_default"].inputs) == set(shown["takes"].split())
    given = {
        name: f"{'string' if values.dtype.kind in 'OU' else values.dtype} {values.ndim}"
        for name, values in stored.answer(model, "serving_default").items()
    }
    assert shown["gives"].items() <= given.items()


@pytest.mark.parametrize(("name", "keys"), DOCUMENTED["keys"].items(), ids=list(DOCUMENTED["keys"]))
def test_settings_have_their_keys(name, keys):
    fields = {field.alias or key: field for key, field in attrgetter(name)(NAMES).model_fields.items()}
    needed = {key for key, field in fields.items() if field.is_required()}
    assert needed <= set(keys.split()) <= fields.keys()


def test_commands_have_their_flags():
    group = typer.main.get_command(app)
    for name, flags in DOCUMENTED["commands"].items():
        command = group if name == "xlnet-ernie" else group.commands[name]
        options = [each for each in command.params if each.param_type_name == "option"]
        spelt = {
            flag + ("" if each.is_flag else "="): each
            for each in options
            for flag in (*each.opts, *each.secondary_opts)
        }
        assert set(flags.split()) <= spelt.keys(), name
        assert all(each in map(spelt.get, flags.split()) for each in options if each.required), name


def test_serve_accepts_the_stock_servers_flags():
    serve = typer.main.get_command(app).commands["serve"]
    serve.make_context("serve", [f"--{name}=1" for name in DOCUMENTED["stock flags"].split()])
    with pytest.raises(xe.UserError, match="no such option"):
        serve.make_context("serve", ["--model_colour=1"])
