"""A column of dates in SQL, which becomes the numbers of `PARTS`."""

from treetune.inputs.parsing.dates import SEVERAL_OFFSETS, UTC
from treetune.models.sql.columns.reader import ColumnReader, spellings_with_numbers
from treetune.models.sql.literals import case, enclosed, number, when


class DateReader(ColumnReader):
    """Reads typed dates and times, and text in ISO's form."""

    def write(self) -> None:
        text = self._alias("text")
        moment = self._alias("moment")
        self.reading.texts.columns[text] = [self.dialect.trimmed(self._take_cell())]
        declared = [spelling for code in self.reading.declared for spelling in spellings_with_numbers(code)]
        at_midnight = [f"{code} 00:00:00" for code in self.reading.declared if code.count("-") == 2]
        is_gap = self._is_among(self.dialect.lower(text), [*self.dialect.gap_words, *declared, *at_midnight])
        is_time_alone = self.column.date_parts in (("hour",), ("year", "hour"))
        written = f"(CASE WHEN {text} LIKE '__:%' THEN '1970-01-01 ' ELSE '' END || {text})" if is_time_alone else text
        if self.column.zone != UTC:
            written = self.dialect.without_zone(written)
        complaint = f"Column {self.column.name} should hold ISO dates, but has: "
        gap = when(enclosed(f"{text} IS NULL OR ", is_gap), "NULL")
        self.reading.parsed.columns[moment] = case([*gap, *self.dialect.moment(written, complaint)])
        for place in sorted(self.asked):
            origin = self.column.features[place].origin
            part = self._part(moment, self.column.date_parts[place])
            self.reading.known.columns[self.aliases[place]] = [f"{part} - {number(origin)}" if origin else part]
            self._round(self.aliases[place])
        example = "13:45:00" if is_time_alone else "2024-12-31 or 2024-12-31 13:45:00"
        self._caution(f"must have a date or time type, or be text as in {example}.")
        if self.column.zone not in (UTC, ""):
            clock = "local times" if self.column.zone == SEVERAL_OFFSETS else f"the times of {self.column.zone}"
            self._caution(f"must hold {clock}, since the query reads a time as it is written, without its zone.")

    def _part(self, moment: str, part: str) -> str:
        def field(name: str) -> str:
            return self.dialect.date_field(moment, name)

        hour = f"{field('hour')} + {field('minute')} / 60 + {field('second')} / 3600"
        return {
            "year": f"{field('year')} + ({field('doy')} - 1 + ({hour}) / 24) / {field('days_in_year')}",
            "month": field("month"),
            "day": field("day"),
            "weekday": field("isodow"),
            "hour": hour,
        }[part]
