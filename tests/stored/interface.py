"""Everything that a program may rely on, as one line of text for each name."""

import inspect
from importlib import import_module, metadata

import typer
from holdings import new_rows
from support import stripes

import treetune
import treetune.models
from treetune.cli import app
from treetune.models.registry import FAMILIES
from treetune.reports.explanation_text import as_json
from treetune.search.job.spec import JobSpec
from treetune.search.promotion.registry import Promotion

# Beside the two `__all__` lists: what the manual imports, and what logged models, pickles and clusters name.
OTHER_NAMES = [
    "treetune.cli:main",
    "treetune.inputs.errors:InputError",
    "treetune.inputs.tables:read_text_table",
    "treetune.models.ant.tree:Fork",
    "treetune.models.ant.tree:Node",
    "treetune.models.predictor:Predictor",
    "treetune.reports.explanation_page:as_html",
    "treetune.reports.explanation_text:as_json",
    "treetune.reports.explanation_text:as_text",
    "treetune.search.cluster.entrypoint:main",
    "treetune.search.cluster.node:main",
]


def public_interface(release):
    """`release` is a folder of stored models, whose explanations show the keys of `explain --json`."""
    return {*scripts(), *commands(), *settings(), *result_keys(), *explanation_keys(release), *python_names()}


def scripts():
    for script in metadata.distribution("treetune").entry_points:
        yield f"script {script.name} = {script.value}"


def commands(group=None, prefix="treetune"):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        yield f"command {prefix} {name}"
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for place, argument in enumerate(arguments):
            yield f"command {prefix} {name}: argument {place}{'' if argument.required else ', optional'}"
        for option in command.params:
            form = "" if option in arguments or option.is_flag else " VALUE..." if option.multiple else " VALUE"
            yield from (f"command {prefix} {name}: {flag}{form}" for flag in option.opts if option not in arguments)


def settings():
    yield from (f"job file: {key}" for key in JobSpec.model_fields)
    for family in FAMILIES.values():
        yield from (f"parameter {family.public_name}.{name}" for name in family.parameter_names())
        yield from (f"preset {family.public_name}.{preset}" for preset in family.presets)


def result_keys():
    schema = treetune.SearchResult.model_json_schema(mode="serialization")

    def keys(node, path):
        if "$ref" in node:
            yield from keys(schema["$defs"][node["$ref"].rpartition("/")[2]], path)
        if isinstance(node.get("additionalProperties"), dict):
            yield from keys(node["additionalProperties"], f"{path}.*")
        for name, inner in node.get("properties", {}).items():
            yield f"{path}.{name}: {inner.get('type', 'any')}"
            yield from keys(inner, f"{path}.{name}")

    yield from keys(schema, "search --json ")


def explanation_keys(release):
    def keys(value):
        if isinstance(value, dict):
            yield from value
            value = list(value.values())
        if isinstance(value, list):
            yield from (key for inner in value for key in keys(inner))

    for folder in (release / "models").iterdir():
        model = treetune.load(folder)
        rows = stripes(5, seed=1)[0] if model.takes_images else new_rows()
        for explanation in (model.explain(), model.explain(rows, 1)):
            yield from (f"explain --json of {folder.name}: {key}" for key in keys(as_json(explanation)))


def python_names():
    listed = [f"{module.__name__}:{name}" for module in (treetune, treetune.models) for name in module.__all__]
    for full_name in [*listed, *OTHER_NAMES]:
        module, _, name = full_name.partition(":")
        yield from described(f"{module}.{name}", getattr(import_module(module), name))
    yield from described("the result of treetune.promote", Promotion)


def described(name, thing):
    yield f"python {name}"
    if not inspect.isclass(thing):
        yield from arguments(name, thing)
        return
    for base in thing.__mro__:
        if not base.__module__.startswith("treetune"):
            yield from [f"python {name} is a {base.__name__}"] * (base.__module__ == "builtins")
            continue
        for member, value in vars(base).items():
            if member == "__init__" and value is thing.__init__:
                yield from arguments(name, thing)
            elif not member.startswith("_") and member != "model_config":
                yield f"python {name}.{member}"
                if inspect.isroutine(value):
                    yield from arguments(f"{name}.{member}", getattr(thing, member))


def arguments(name, function):
    """One that may be given by position is listed with its place, and one that may be left out with its default."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for place, parameter in enumerate(parameters):
        yield f"python {name}({parameter.name})"
        if parameter.kind != parameter.KEYWORD_ONLY:
            yield f"python {name}({parameter.name} at {place})"
        if parameter.default is not parameter.empty:
            is_plain = isinstance(parameter.default, str | int | float | tuple | None)
            yield f"python {name}({parameter.name}={parameter.default if is_plain else '...'!r})"
