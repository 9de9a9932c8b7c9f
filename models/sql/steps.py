"""A query as a chain of steps, each of which works out some columns from those of the step before."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from treetune.inputs.errors import InputError
from treetune.models.sql.dialects import SqlDialect
from treetune.models.sql.literals import Lines, comment, enclosed, indented

TABLE = "data"
_LONGEST_ALIAS = 54
"""In bytes. It leaves room for a number within PostgreSQL's 63."""


class Aliases:
    """Gives out names for the steps' columns, which are short, printable and distinct in every database."""

    def __init__(self) -> None:
        self._taken = {"n_rows"}  # that of a dialect's fence

    def claim(self, name: str, suffix: str = "") -> str:
        """Return a new quoted name that is as near to `name` and `suffix` as can be."""
        room = max(_LONGEST_ALIAS - len(suffix.encode()), 0)
        plain = "".join(character if character.isprintable() and character != '"' else "_" for character in name)
        stem = plain.encode()[:room].decode(errors="ignore") + suffix or "_"
        alias = stem
        number = 1
        while alias.casefold() in self._taken:
            number += 1
            alias = f"{stem} {number}"
        self._taken.add(alias.casefold())
        return f'"{alias}"'


@dataclass
class Step:
    """One SELECT of the chain. Columns of earlier steps pass through it for as long as later ones mention them.

    Args:
        name: Its name in the WITH clause.
        purpose: What it does, for the comment above it.
        columns: Each alias with its expression. An alias of an earlier step gets a new value.
    """

    name: str
    purpose: str
    columns: dict[str, Lines] = field(default_factory=dict)


def chain(steps: Sequence[Step], outputs: Sequence[tuple[str, Lines]], dialect: SqlDialect) -> Lines:
    """Write the steps and the SELECT that follows them.

    Args:
        steps: The first reads the table. Any other that has no columns is left out.
        outputs: Each of the query's columns, as its quoted name and its expression.
        dialect: The database's.

    Raises:
        InputError: A step has more columns than the database allows.
    """
    steps = [steps[0], *(step for step in steps[1:] if step.columns)]
    lines = ["WITH"]
    source = TABLE
    for step, passed in zip(steps, _passed_through(steps, outputs), strict=True):
        columns = [*((alias, [alias]) for alias in passed), *step.columns.items()]
        after_columns, after_source = ("", "") if step is steps[0] else dialect.fence
        select = [*enclosed("", _select(columns, dialect), after_columns), f"FROM {source}{after_source}"]
        opening = f"{step.name} {dialect.first_step if step is steps[0] else 'AS'} ("
        lines += [*comment(step.purpose), opening, *indented(select), ")" if step is steps[-1] else "),"]
        source = step.name
    return [*lines, *_select(outputs, dialect), f"FROM {source}"]


def _passed_through(steps: Sequence[Step], outputs: Sequence[tuple[str, Lines]]) -> list[list[str]]:
    """List for each step the earlier steps' columns that are needed after it."""
    later = "\n".join(line for _, expression in outputs for line in expression)
    passed = []
    for place, step in reversed(list(enumerate(steps))):
        earlier = dict.fromkeys(alias for before in steps[:place] for alias in before.columns)
        passed.append([alias for alias in earlier if alias not in step.columns and alias in later])
        later = "\n".join([*passed[-1], *(line for expression in step.columns.values() for line in expression)])
    return passed[::-1]


def _select(columns: Sequence[tuple[str, Lines]], dialect: SqlDialect) -> Lines:
    if len(columns) > dialect.most_columns:
        raise InputError(
            f"The query would need {len(columns):,} columns at once, and a database takes about "
            f"{dialect.most_columns:,}. Export a model of fewer columns or terms, or leave out --sql."
        )
    lines = []
    for place, (alias, expression) in enumerate(columns, start=1):
        naming = "" if expression == [alias] else f" AS {alias}"
        lines += enclosed("", expression, naming + ("," if place < len(columns) else ""))
    return ["SELECT", *indented(lines)]
