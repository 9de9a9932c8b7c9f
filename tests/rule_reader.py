"""Follows the rules that `treetune explain` prints, knowing only docs/readable.md. It imports nothing of treetune."""

import json
import math
import operator
import re

import numpy as np
import pandas as pd

STRING = r'"(?:[^"\\]|\\.)*"'
TOKEN = re.compile(rf"{STRING}|`[^`]*`|\d+\.?\d*(?:e[-+]\d+)?|<=|\w+|\S")


class Tokens:
    """The words, numbers and signs of one line, which are used up from the left."""

    def __init__(self, text):
        self.left = TOKEN.findall(text)

    def take(self, *words):
        """Use up these words if they come next, and say whether they did."""
        found = self.left[: len(words)] == list(words)
        if found:
            del self.left[: len(words)]
        return found

    def need(self, *words):
        """Use up these words, which must come next."""
        assert self.take(*words), (words, self.left)

    def number(self):
        """Read a number with its sign."""
        return -self.number() if self.take("-") else float(self.left.pop(0))

    def string(self):
        """Read a quoted category or class."""
        return json.loads(self.left.pop(0))

    def name(self):
        """Read a column's name, bare or between backticks."""
        word = self.left.pop(0)
        return json.loads('"' + word[1:-1].replace('"', '\\"') + '"') if word[0] == "`" else word


class PrintedRules:
    """The model that the text of an explanation describes."""

    def __init__(self, text):
        self.lines = text.split("\nRules:\n")[1].split("\n\n")[0].split("\n")
        self.fills = {}
        note = re.search(r"a missing number counts as: (.*)\.$", text, re.MULTILINE)
        if note:
            words = Tokens(note[1])
            while not self.fills or words.take(","):
                name = words.name()
                words.need("=")
                self.fills[name] = words.number()

    def predict(self, frame, names):
        """Return the probabilities of the classes, or the targets, with these `names`, as [rows, names]."""
        return np.array([self._answer(self.leaf(row)[1], row, names) for row in frame.to_dict("records")])

    def leaf(self, row):
        """Return the heading of the leaf that a row reaches, and the lines of its answer."""
        block = self.lines
        while not (head := re.match(r" *(leaf \d+ \(.*? rows?\)):(.*)", block[0])):
            depth = _indent(block[0])
            starts = [index for index, line in enumerate(block) if _indent(line) == depth]
            for start, end in zip(starts, [*starts[1:], len(block)], strict=True):
                if self._is_taken(Tokens(block[start]), row):
                    block = block[start + 1 : end]
                    break
        return head[1], block[1:] or [head[2]]

    def _is_taken(self, words, row):
        if words.take("else", ":"):
            return True
        words.take("else")
        words.need("if")
        if words.left[0] in ("(", "[", "-") or words.left[1] in ("*", "+", "-"):
            total = self._sum(words, row)
            words.need("<=")
            holds = total <= words.number()
        else:
            holds = self._condition(words, row)
            while words.take("and"):
                holds &= self._condition(words, row)
        assert words.left == [":"]
        return holds

    def _value(self, name, row):
        return self.fills[name] if pd.isna(row[name]) else row[name]

    def _condition(self, words, row):
        name = words.name()
        if words.take("is"):
            negated = words.take("not")
            words.need("missing")
            return pd.isna(row[name]) != negated
        for sign, compare in (("<=", operator.le), (">", operator.gt)):
            if words.take(sign):
                return compare(self._value(name, row), words.number())
        negated = words.take("not")
        listed = []
        words.need("in", "{")
        while not words.take("}"):
            listed.append(None if words.take("missing") else words.string())
            words.take(",")
        category = None if pd.isna(row[name]) else row[name]
        return (category in listed) != negated

    def _sum(self, words, row):
        total = self._term(words, row)
        while words.left and words.left[0] in ("+", "-"):
            words.take("+")
            total += self._term(words, row)
        return total

    def _term(self, words, row):
        if words.take("-"):
            return -self._term(words, row)
        if words.left[0][0].isdigit():
            number = words.number()
            return number * self._term(words, row) if words.take("*") else number
        for opening, inside, closing in (("[", self._condition, "]"), ("(", self._sum, ")")):
            if words.take(opening):
                value = inside(words, row)
                words.need(closing)
                return value
        return self._value(words.name(), row)

    def _formula(self, words, row):
        words.need("=")
        value = self._sum(words, row)
        if words.take(",", "kept", "from"):
            value = max(value, words.number())
            words.need("to")
            value = min(value, words.number())
        assert not words.left
        return value

    def _answer(self, lines, row, names):
        targets = {}
        scores = {}
        for words in map(Tokens, lines):
            if words.left[0][0] == '"':
                return _shares(words, names)
            if words.take("score", "of") or words.take("log", "-", "odds", "of"):
                label = words.string()
                scores[label] = self._formula(words, row)
            else:
                name = words.name()
                targets[name] = self._formula(words, row)
        if targets:
            return [targets[name] for name in names]
        odds = [math.exp(scores.get(name, 0) - max(0, *scores.values())) for name in names]
        return [each / sum(odds) for each in odds]


def _shares(words, names):
    percents = {}
    rest = 0
    while words.left:
        if words.take("the", "other", "classes", "share"):
            rest = words.number() / (len(names) - len(percents))
            words.need("%", "equally")
        else:
            label = words.string()
            percents[label] = words.number()
            words.need("%")
            words.take(",")
    return [percents.get(name, rest) / 100 for name in names]


def _indent(line):
    return len(line) - len(line.lstrip(" "))
