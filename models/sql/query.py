"""The whole query of one model, with a comment at its head that says what it expects of the table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from treetune.inputs.errors import InputError, listing
from treetune.inputs.problem import Problem
from treetune.inputs.schema import TableSchema
from treetune.models.answers.decision import LIKELIEST, Decision
from treetune.models.outputs import prediction_columns, probability_columns
from treetune.models.sql.answers import write_answers
from treetune.models.sql.dialects import SqlDialect
from treetune.models.sql.features import Features
from treetune.models.sql.literals import Lines, comment
from treetune.models.sql.steps import TABLE, chain
from treetune.models.sql.writer import SqlWriter

_NO_ORDER = (
    "The answers are in the order of the table, which need not be that of a file that was copied into it. "
    "To match them with their rows, export with --keep and a key."
)


@dataclass(frozen=True)
class Query:
    """A model as SQL.

    Args:
        text: One SELECT, with no semicolon after it.
        cautions: What the user must see to when loading the table. They are also at the head of `text`.
        columns: The names of the table's columns that the model reads.
        cuts: For columns of the input matrix, the numbers that the query compares them with.
    """

    text: str
    cautions: tuple[str, ...]
    columns: tuple[str, ...]
    cuts: Mapping[int, Sequence[float]]


def write_query(
    writer: type[SqlWriter[Any]],
    tree: object,
    schema: TableSchema,
    problem: Problem,
    dialect: SqlDialect,
    keep: Sequence[str] = (),
    decision: Decision = LIKELIEST,
) -> Query:
    """Write the query that gives `predict`'s columns for each row of the table `data`.

    Args:
        writer: That of the model's family.
        tree: The model's module.
        schema: How its table is read.
        problem: Its task.
        dialect: The database's.
        keep: Columns of the table to put first, as they are.
        decision: How its probabilities become a label.

    Raises:
        InputError: The database cannot hold one of the names or texts, or so wide a query.
    """
    features = Features(schema, dialect)
    reading = features.reading
    model = writer(tree, problem, features).write()
    last_steps, answers = write_answers(
        model, schema.target, problem.never_negative, decision, features.aliases, dialect
    )
    kept = [features.aliases.claim(name, " (kept)") for name in keep]
    for name, alias in zip(keep, kept, strict=True):
        reading.take(name, alias)
    columns = features.write_reading()
    if not reading.cells.columns:
        reading.cells.columns[features.aliases.claim("nothing")] = ["1"]

    names = [*keep, *prediction_columns(schema.target), *probability_columns(schema.target)]
    _require_distinct(columns, [*schema.header, *columns], dialect)
    cautions = [*dialect.cautions, *reading.cautions, *_output_cautions(names, dialect)]
    if not keep and not dialect.keeps_row_order:
        cautions.append(_NO_ORDER)
    outputs = list(zip(map(dialect.identifier, names), [*([alias] for alias in kept), *answers], strict=True))
    body = chain([*reading.steps, *model.steps, *last_steps], outputs, dialect)
    head = _head(schema, dialect, cautions, needs_exp=model.meaning in ("log_odds", "scores"))
    return Query("\n".join([*head, *body, ""]), tuple(cautions), tuple(columns), features.cuts)


def _head(schema: TableSchema, dialect: SqlDialect, cautions: Sequence[str], needs_exp: bool) -> Lines:
    targets = listing([repr(name) for name in schema.target.names])
    paragraphs = [
        f"The treetune model of {targets}, in {dialect.title}. It gives one row for each row of the table {TABLE}.",
        "Columns may have their own types, or all be text. Numbers in text must be plain, as in -1234.5.",
        "The model rounds numbers to 32 bits, which makes 0.1 a little larger. That cut is thus written 0.100000005.",
    ]
    if needs_exp and dialect.runs_in_sqlite:
        paragraphs.append("It needs EXP, which SQLite has from version 3.35 unless built without its math functions.")
    lines = [line for paragraph in paragraphs for line in comment(paragraph)]
    if cautions:
        lines += comment("For the answers of treetune predict:")
        lines += [line for caution in cautions for line in comment(f"* {caution}", hanging="  ")]
    return lines


def _as_stored(name: str, dialect: SqlDialect) -> bytes:
    """Return what the database tells a name by."""
    stored = name.encode(errors="replace")[: dialect.longest_name].decode(errors="ignore").encode()
    return stored if dialect.names_differ_by_case else stored.lower()  # of bytes, so only the letters of ASCII


def _require_distinct(names: Sequence[str], among: Sequence[str], dialect: SqlDialect) -> None:
    alike: dict[bytes, set[str]] = {}
    for name in among:
        alike.setdefault(_as_stored(name, dialect), set()).add(name)
    for name in names:
        others = alike[_as_stored(name, dialect)] - {name}
        if others:
            raise InputError(
                f"In {dialect.title}, the columns {name!r} and {min(others)!r} would have the same name. "
                "Rename one in the data and search again, or choose another database."
            )


def _output_cautions(names: Sequence[str], dialect: SqlDialect) -> list[str]:
    repeated = [name for place, name in enumerate(names) if name in names[:place]]
    if repeated:
        raise InputError(f"The query would have two columns named {repeated[0]!r}. Leave it out of --keep.")
    limit = dialect.longest_name
    if limit is None:
        return []
    _require_distinct(names, names, dialect)
    too_long = [name for name in names if len(name.encode(errors="replace")) > limit]
    return [f"{dialect.title} cuts the name {name!r} off after {limit} bytes." for name in too_long]
