"""The scorecard as SQL: a CASE for each term, and their sum."""

from collections.abc import Sequence

from treetune.models.scorecard.card import Axis, Term
from treetune.models.scorecard.forest import ScorecardForest
from treetune.models.sql.literals import Lines, amount, case, cast, enclosed, indented, long_sum
from treetune.models.sql.steps import Step
from treetune.models.sql.writer import Meaning, ModelSteps, SqlWriter


class ScorecardSql(SqlWriter[ScorecardForest]):
    """Writes each term's points beside its bins or, if there are several scores, numbers the bins first."""

    def write(self) -> ModelSteps:
        card = self.tree.card
        meaning = self._meaning()
        aliases = self.output_aliases(meaning)
        has_one_score = len(aliases) == 1
        terms = Step("terms", f"Each term's {'points' if has_one_score else 'bin'}. The first WHEN that holds counts.")
        summands = [[[amount(base)]] for base in card.base]
        for term in card.terms:
            name = " x ".join(self.features.columns[axis.column].name for axis in term.axes)
            alias = self.features.aliases.claim(name, " (points)" if has_one_score else " (bin)")
            if has_one_score:
                points = self._look_up(term.axes, [amount(leaf[0]) for leaf in term.points])
                terms.columns[alias] = cast(points, self.dialect.double)
                summands[0].append([alias])
            else:
                terms.columns[alias] = self._look_up(term.axes, [str(leaf + 1) for leaf in range(term.n_leaves)])
                for score, of_score in enumerate(summands):
                    of_score.append(self._points_of_bin(term, alias, score))
        totals = {
            alias: cast(long_sum(each), self.dialect.double) for alias, each in zip(aliases, summands, strict=True)
        }
        return ModelSteps([terms, Step("totals", "The base plus each term's points.", totals)], aliases, meaning)

    def _meaning(self) -> Meaning:
        if self.problem.task == "regression":
            return "values"
        return "log_odds" if len(self.tree.card.base) == 1 else "scores"

    def _points_of_bin(self, term: Term, alias: str, score: int) -> Lines:
        branches = " ".join(f"WHEN {leaf} THEN {amount(points[score])}" for leaf, points in enumerate(term.points, 1))
        return cast([f"CASE {alias} {branches} END"], self.dialect.double)

    def _look_up(self, axes: Sequence[Axis], leaves: Sequence[str]) -> Lines:
        """Write the one of `leaves` that a row reaches. The last axis's bin changes fastest among them."""
        if not axes:
            return [leaves[0]]
        size = len(leaves) // axes[0].n_bins
        tests, last_bin = self._tests(axes[0])
        lines = []
        for condition, index in [*tests, (None, last_bin)]:
            result = self._look_up(axes[1:], leaves[index * size : (index + 1) * size])
            opening = ["ELSE"] if condition is None else enclosed("WHEN ", condition, " THEN")
            lines += [*opening, *indented(result)] if result[1:] else enclosed("", opening, f" {result[0]}")
        return case(lines)

    def _tests(self, axis: Axis) -> tuple[list[tuple[Lines, int]], int]:
        """Return the conditions to try in turn, each with its bin, and the bin of a row for which none holds."""
        features = self.features
        column = axis.column
        tests = [(features.is_among(column + 1, [code]), index) for code, index in enumerate(axis.code_bins)]
        tests.append((features.is_missing(column), axis.missing_bin))
        if axis.groups:
            tests += [(features.is_among(column, group), index) for index, group in enumerate(axis.groups) if group]
            return tests, axis.other_bin
        tests += [(features.is_at_most(column, cut), index) for index, cut in enumerate(axis.cuts)]
        return tests, len(axis.cuts)
