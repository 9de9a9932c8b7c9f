"""Adds up the card that `treetune explain` prints, knowing only docs/scorecard.md. It imports nothing of treetune."""

import math
import re

import numpy as np
import pandas as pd
from rule_reader import Tokens


def signed(words):
    words.take("+")
    return words.number()


def class_or_target(words):
    return words.string() if words.left[0].startswith('"') else words.name()


class Bin:
    """What the rest of a line says that a bin holds."""

    def __init__(self, words):
        self.range = None
        self.values = set()
        self.codes = set()
        self.has_others = False
        self.has_missing = False
        self._read_one(words)
        while words.take(",") or words.take("or"):
            self._read_one(words)
        assert not words.left

    def _read_one(self, words):
        if words.take("missing"):
            self.has_missing = True
        elif words.take("code"):
            self.codes.add(words.string())
        elif words.take("any", "other", "value"):
            self.has_others = True
        elif words.take("any", "number"):
            self.range = (-math.inf, math.inf)
        elif words.left[0] in ("over", "up"):
            above = words.number() if words.take("over") else -math.inf
            self.range = (above, words.number() if words.take("up", "to") else math.inf)
        else:
            self.values.add(words.string())


class PrintedCard:
    """The model that the text of an explanation describes."""

    def __init__(self, text):
        block = text.split("\nScorecard:\n")[1].split("\n\n")[0]
        base, *terms = re.split(r"^term \d+: ", block.replace(",\n", ", "), flags=re.MULTILINE)
        self.base = {}
        for line in base.splitlines():
            words = Tokens(line)
            words.need("base")
            self.kind = next(
                (kind for kind in ("log - odds of", "score of", "score for") if words.take(*kind.split())), ""
            )
            name = class_or_target(words)
            words.need("=")
            self.base[name] = signed(words)
        self.terms = [self._term(term.splitlines()) for term in terms]
        note = re.search(r"each of these counts as missing: (.*)\.$", text, re.MULTILINE)
        self.gaps = Bin(Tokens(note[1])).values if note else set()

    def totals(self, frame):
        """Return each row's sum for each class or target that has a base. [rows, outputs]"""
        totals = np.tile(list(self.base.values()), (len(frame), 1))
        for axes, points in self.terms:
            totals += points[tuple([self._bin_of(cell, bins) for cell in frame[name]] for name, bins in axes)]
        return totals

    def predict(self, frame, names):
        """Return the probabilities of the classes, or the values of the targets, in the order of `names`."""
        totals = dict(zip(self.base, self.totals(frame).T, strict=True))
        scores = np.column_stack([totals.get(name, np.zeros(len(frame))) for name in names])
        return np.exp(scores) / np.exp(scores).sum(1, keepdims=True) if self.kind else scores

    def _term(self, lines):
        """Return a term's columns, each with its bins, and its points by bin or bins and then by output."""
        heading = Tokens(lines.pop(0))
        down = heading.name()
        if not heading.take("by"):
            bins = []
            points = []
            for line in lines[1:]:
                words = Tokens(re.sub(r"^((?: +[-+]?[\d.]+)+) +[\d,]+  ", r"\1 ", line))  # without the count of rows
                points.append([signed(words) for _ in self.base])
                bins.append(Bin(words))
            return [(down, bins)], np.array(points)

        across = heading.name()
        across_bins = []
        while re.match(r"  [A-Z]+: ", lines[0]):
            words = Tokens(lines.pop(0).partition(":")[2])
            assert words.name() == across
            across_bins.append(Bin(words))
        grids = []
        for output, block in zip(self.base, np.array_split(np.array(lines, object), len(self.base)), strict=True):
            if len(self.base) > 1:
                title = Tokens(block[0])
                title.need("points", "of")
                assert class_or_target(title) == output
            rows = [Tokens(line) for line in block[1 + (len(self.base) > 1) :]]
            grids.append([[signed(words) for _ in across_bins] for words in rows])
            down_bins = [Bin(words) for words in rows]
        return [(down, down_bins), (across, across_bins)], np.stack(grids, axis=-1)

    def _bin_of(self, cell, bins):
        text = f"{cell:g}" if isinstance(cell, float) else str(cell)
        if pd.isna(cell) or text in self.gaps:
            fits = [text in each.codes for each in bins]
            otherwise = [each.has_missing for each in bins]
        else:
            fits = [each.range[0] < cell <= each.range[1] if each.range else text in each.values for each in bins]
            otherwise = [each.has_others for each in bins]
        (index,) = np.flatnonzero(fits if any(fits) else otherwise)
        return index
