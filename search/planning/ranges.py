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
_BOUND_KEYS = ("low", "high", "log")


def narrowed_space(family: Family[Any], problem: Problem, pins: Mapping[str, Any], ranges: Mapping[str, Any]) -> Space:
    """Return the family's space with the user's settings. A pin overrules a range, and both overrule a preset.

    Args:
        family: Whose space it is.
        problem: The data, whose columns a parameter may name.
        pins: Values by parameter name, and perhaps a preset's name under `PRESET`.
        ranges: By parameter name: a list of options, or a mapping of low, high and log.
    """
    space = family.space(problem)
    if PRESET in ranges:
        raise InputError(f"{family.public_name}.preset can be set, but not searched. Run one job for each preset.")
    pins = dict(pins)
    preset = pins.pop(PRESET, None)
    if preset is not None and str(preset) not in family.presets:
        raise unknown_name(f"{family.public_name} preset", preset, family.presets)

    fields = _ConfigFields(family, problem)
    given: Space = {}
    for layer in (_as_options(family.presets.get(preset, {})), ranges, _as_options(pins)):
        for name in sorted(layer, key=lambda name: "." in name):  # one column's own comes after all columns'
            for member in fields.members(name):
                default = space.get(member) or _range_of_another_column(space, member)
                given[member] = _range(fields, member, layer[name], default)
    space |= given
    for name in [*ranges, *pins]:
        for member in fields.members(name):
            _make_reachable(space, member, given)
    # What the user gave holds even where the family would not have searched it.
    return space | {name: replace(space[name], when={}) for name in given}


def members_of(family: Family[Any], problem: Problem, name: str) -> list[str]:
    """List the parameters that a user's `name` stands for: itself, or one for each column."""
    return _ConfigFields(family, problem).members(name)


def typed_value(family: Family[Any], problem: Problem, name: str, value: Any) -> Any:
    """Convert a user's value to its parameter's type, or raise an `InputError` if the config does not allow it."""
    return _ConfigFields(family, problem).checked(name, value)


def conditions_of(family: Family[Any], problem: Problem, name: str) -> Mapping[str, tuple[Any, ...]]:
    """Return the values that other parameters must have for this one to take effect, as far as the space says."""
    space = family.space(problem)
    options = space.get(name) or _range_of_another_column(space, name)
    return options.when if options else {}


def _as_options(pins: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {name: [value] for name, value in pins.items()}


def _range_of_another_column(space: Space, name: str) -> Range | None:
    """For a column that is not searched by default, return the range of one that is."""
    field, dot, _ = name.partition(".")
    return next((options for other, options in space.items() if dot and other.startswith(f"{field}.")), None)


def _make_reachable(space: Space, name: str, given: Space) -> None:
    """Narrow what `name` depends on: pinning k = 4 means a loss that has a k, and at least four heads."""
    wanted = space[name]
    for parent, values in wanted.when.items():
        choice = space[parent]
        if isinstance(choice, Choice):
            options = tuple(option for option in choice.options if option in values)
            space[parent] = replace(choice, options=options or choice.options)
    if isinstance(wanted, Int) and isinstance(wanted.at_most, str):
        bound = space[wanted.at_most]
        if isinstance(bound, Int) and (wanted.at_most not in given or wanted.low <= bound.high):
            space[wanted.at_most] = replace(bound, low=max(bound.low, wanted.low), high=max(bound.high, wanted.low))


class _ConfigFields:
    """The config's fields, as users name them. A dictionary field has an entry for each column."""

    def __init__(self, family: Family[Any], problem: Problem) -> None:
        self._family = family
        self._types = get_type_hints(family.config_type)
        self._columns = [feature.name for feature in problem.features]

    def full_name(self, name: str) -> str:
        return f"{self._family.public_name}.{name}"

    def members(self, name: str) -> list[str]:
        """List the parameters that `name` stands for: itself, or one for each column."""
        field, dot, column = name.partition(".")
        is_by_column = get_origin(self._types.get(field)) is dict
        if field not in self._family.parameter_names() or (dot and not is_by_column):
            family = self._family.public_name
            known = {known for form in forms_of(family) for known in form.parameter_names()}
            raise unknown_name(f"{family} parameter", name, [*sorted(known), PRESET])
        if dot and column not in self._columns:
            raise unknown_name(f"input column for {self.full_name(field)}", column, self._columns)
        return [f"{field}.{column}" for column in self._columns] if is_by_column and not dot else [name]

    def type_of(self, name: str) -> Any:
        field, dot, _ = name.partition(".")
        return get_args(self._types[field])[1] if dot else self._types[field]

    def checked(self, name: str, value: Any) -> Any:
        """Convert a value to its field's type, and have the config check it."""
        try:
            typed = TypeAdapter(self.type_of(name)).validate_python(value)
            self._family.configure({name: typed})
        except ValidationError as error:
            reason = error.errors()[0]["msg"].replace("Input should", "it should")
            raise InputError(f"{self.full_name(name)} cannot be {value!r}: {reason}.") from None
        except InputError as error:  # its message begins with the field's name
            raise InputError(self.full_name(str(error))) from None
        return typed


def _range(fields: _ConfigFields, name: str, given: Any, default: Range | None) -> Range:
    """Turn a user's options or bounds into a range that depends on what the family's own range does."""
    kind = fields.type_of(name)
    when = default.when if default else {}
    at_most = default.at_most if isinstance(default, Int) else None
    if isinstance(given, list | tuple) and given:
        options = tuple(dict.fromkeys(fields.checked(name, value) for value in given))
        if kind is int and len(options) == 1:
            return Int(options[0], options[0], at_most=at_most, when=when)
        return Choice(options, when=when)
    if not isinstance(given, Mapping) or kind not in (int, float):
        or_bounds = ", or as {low: 1, high: 4}" if kind in (int, float) else ""
        raise InputError(f"Give the range of {fields.full_name(name)} as a list of options{or_bounds}.")
    low, high, log = _bounds(fields, name, given, default)
    return Int(low, high, log, at_most, when=when) if kind is int else Float(low, high, log, when=when)


def _bounds(fields: _ConfigFields, name: str, given: Mapping[str, Any], default: Range | None) -> tuple[Any, Any, bool]:
    """Return low, high and log. One that the user left out stays as it was."""
    full_name = fields.full_name(name)
    for key in given:
        if key not in _BOUND_KEYS:
            raise unknown_name(f"key in the range of {full_name}", key, _BOUND_KEYS)
    inherited = vars(default) if isinstance(default, Int | Float) else {}
    bounds = {**inherited, **given}
    if not {"low", "high"} <= bounds.keys():
        raise InputError(f"The range of {full_name} needs both low and high.")
    low = fields.checked(name, bounds["low"])
    high = fields.checked(name, bounds["high"])
    if low > high:
        raise InputError(f"The range of {full_name} is empty: low ({low}) is above high ({high}).")
    return low, high, str(bounds.get("log")).lower() in ("true", "yes") and low > 0
