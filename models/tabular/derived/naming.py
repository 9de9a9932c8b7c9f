"""The derived columns in the user's terms."""

from collections.abc import Callable
from typing import cast

from treetune.inputs.schema import TableSchema
from treetune.models.tabular.derived.crosses import Crosses
from treetune.models.tabular.derived.encoder import DerivingEncoder
from treetune.models.tabular.derived.words import WordFlags

WORD_SCORE = "word score"
TARGET_MEAN = "target mean"
COUNT = "count"
CROSS = "cross"
GROUP_NUMBER = "group number"
WORD_FLAG = "word flag"


class DerivedNames:
    """The names of the columns that a fitted encoder derives.

    Args:
        encoder: That encoder.
        schema: How its table is read.
        on_scale: Names a target on the scale that the encoder saw it on.
    """

    def __init__(self, encoder: DerivingEncoder, schema: TableSchema, on_scale: Callable[[str], str] = str) -> None:
        self._encoder = encoder
        self._layout = encoder.layout
        self._names = [column.name for column in schema.used]
        self._sources = schema.sources
        target = schema.target
        outputs = [target.output_names[output] for output in encoder.scored.tolist()]
        self._outputs = [f'"{name}"' for name in outputs] if target.labels else list(map(on_scale, outputs))
        self._mean = "rate of" if target.labels else "mean"

    def by_kind(self) -> dict[str, list[str]]:
        """List the names of each kind of derived column that there is, all in the encoder's order."""
        layout = self._layout
        names = self._names
        by_kind = {
            WORD_SCORE: [f"word score for {output}" for output in self._outputs if layout.has_word_score],
            TARGET_MEAN: self._means([[place] for place in layout.averaged]),
            COUNT: [f"training rows with this {names[place]}" for place in layout.averaged],
            CROSS: self._crosses(),
            GROUP_NUMBER: [f"{names[own]} less its mean by {names[group]}" for own, group in layout.grouped],
            WORD_FLAG: self._word_flags(),
        }
        return {kind: of_kind for kind, of_kind in by_kind.items() if of_kind}

    def _means(self, groupings: list[list[int]]) -> list[str]:
        groups = [" and ".join(self._names[place] for place in places) for places in groupings]
        return [f"{self._mean} {output} by {group}" for group in groups for output in self._outputs]

    def _crosses(self) -> list[str]:
        if not self._layout.n_crosses:
            return []
        crosses = cast(Crosses, self._encoder.derivations["crosses"])
        return self._means([crosses.places(cross) for cross in range(self._layout.n_crosses)])

    def _word_flags(self) -> list[str]:
        if not self._layout.n_word_flags:
            return []
        flags = cast(WordFlags, self._encoder.derivations["word_flags"])
        columns = [(self._sources[text.feature], code) for text, code in flags.flagged_words()]
        return [f'{column.name} has "{column.words[code]}"' for column, code in columns]
