"""A family's search space, narrowed by the user's presets, pins and ranges."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, ValidationError

from treetune.inputs.errors import InputError, unknown_name
from treetune.inputs.problem import Problem
from treetune.models.base.family import Family
from treetune.models.registry import forms_of
from treetune.models.settings.space import Choice, Float, Int, Range, Space

PRESET = "preset"


def narrowed_space(family: Family[Any], problem: Problem, pins: Mapping[str, Any], ranges: Mapping[str, Any]) -> Space:
    """`pins` and `ranges` are by parameter name. A pin overrules a range, and both overrule a preset."""
    space = family.space(problem)
    if PRESET in ranges:
        raise InputError(f"{family.public_name}.preset can be set, but not searched. Run one job for each preset.")
    pins = dict(pins)
    preset = pins.pop(PRESET, None)
    if preset is not None and str(preset) not in family.presets:
        raise unknown_name(f"{family.public_name} preset", preset, family.presets)
    fields = _Fields(family, problem)
    from_preset = {name: [value] for name, value in family.presets.get(preset, {}).items()}
    given: Space = {}
    for layer in (from_preset, ranges, {name: [value] for name, value in pins.items()}):
        for name in sorted(layer, key=lambda name: "." in name):  # one column's own comes after all columns'
            for member in fields.members(name):
                given[member] = _range(fields, member, layer[name], space.get(member) or _sibling(space, member))
    space |= given
    for name in [*ranges, *pins]:
        for member in fields.members(name):
            _make_reachable(space, member, given)
    # What the user gave holds even where the family would not have searched it.
    return space | {name: replace(space[name], when={}) for name in given}


def _sibling(space: Space, name: str) -> Range | None:
    """For a column that is not searched by default: the range of one that is."""
    field, dot, _ = name.partition(".")
    return next((options for other, options in space.items() if dot and other.startswith(f"{field}.")), None)


def _make_reachable(space: Space, name: str, given: Space) -> None:
    """Narrow what `name` depends on: pinning k = 4 means a loss that has a k, and at least four heads."""
    wanted = space[name]
    for parent, values in wanted.when.items():
        choice = space[parent]
        if isinstance(choice, Choice) and (options := tuple(o for o in choice.options if o in values)):
            space[parent] = replace(choice, options=options)
    if isinstance(wanted, Int) and isinstance(wanted.at_most, str):
        bound = space[wanted.at_most]
        if isinstance(bound, Int) and (wanted.at_most not in given or wanted.low <= bound.high):
            space[wanted.at_most] = replace(bound, low=max(bound.low, wanted.low), high=max(bound.high, wanted.low))


class _Fields:
    """The config's fields, as users name them. A dictionary field has an entry for each column."""

    def __init__(self, family: Family[Any], problem: Problem) -> None:
        self.family = family
        self._types = get_type_hints(family.config_type)
        self._columns = [feature.name for feature in problem.features]

    def members(self, name: str) -> list[str]:
        field, dot, column = name.partition(".")
        by_column = get_origin(self._types.get(field)) is dict
        if field not in (known := self.family.parameter_names()) or (dot and not by_column):
            others = [name for form in forms_of(self.family.public_name) for name in form.parameter_names()]
            raise unknown_name(f"{self.family.public_name} parameter", name, [*sorted({*known, *others}), PRESET])
        if dot and column not in self._columns:
            raise unknown_name(f"input column for {self.family.public_name}.{field}", column, self._columns)
        return [f"{field}.{column}" for column in self._columns] if by_column and not dot else [name]

    def type_of(self, name: str) -> Any:
        field, dot, _ = name.partition(".")
        return get_args(self._types[field])[1] if dot else self._types[field]

    def checked(self, name: str, value: Any) -> Any:
        try:
            typed = TypeAdapter(self.type_of(name)).validate_python(value)
            self.family.configure({name: typed})
        except ValidationError as error:
            reason = error.errors()[0]["msg"].replace("Input should", "it should")
            raise InputError(f"{self.family.public_name}.{name} cannot be {value!r}: {reason}.") from None
        except InputError as error:
            raise InputError(f"{self.family.public_name}.{error}") from None
        return typed


def _range(fields: _Fields, name: str, given: Any, default: Range | None) -> Range:
    full_name, kind = f"{fields.family.public_name}.{name}", fields.type_of(name)
    when = default.when if default else {}
    at_most = default.at_most if isinstance(default, Int) else None
    if isinstance(given, list | tuple) and given:
        options = tuple(dict.fromkeys(fields.checked(name, value) for value in given))
        if kind is int and len(options) == 1:
            return Int(options[0], options[0], at_most=at_most, when=when)
        return Choice(options, when=when)
    if not isinstance(given, Mapping) or kind not in (int, float):
        bounds = ", or as {low: 1, high: 4}" if kind in (int, float) else ""
        raise InputError(f"Give the range of {full_name} as a list of options{bounds}.")
    for key in given:
        if key not in ("low", "high", "log"):
            raise unknown_name(f"key in the range of {full_name}", key, ["low", "high", "log"])
    inherited = vars(default) if isinstance(default, Int | Float) else {}
    bounds_given = {**inherited, **given}
    if not {"low", "high"} <= bounds_given.keys():
        raise InputError(f"The range of {full_name} needs both low and high.")
    low, high = (fields.checked(name, bounds_given[end]) for end in ("low", "high"))
    if low > high:
        raise InputError(f"The range of {full_name} is empty: low ({low}) is above high ({high}).")
    log = str(bounds_given.get("log")).lower() in ("true", "yes") and low > 0
    return Int(low, high, log, at_most, when=when) if kind is int else Float(low, high, log, when=when)
