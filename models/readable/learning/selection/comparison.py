"""What simpler forms than the chosen one would cost, as figures and in words."""

from collections.abc import Callable
from dataclasses import dataclass

from treetune.inputs.problem import Problem
from treetune.models.explanation import counted
from treetune.models.readable.forms import Form
from treetune.models.readable.learning.hard_tree import count_leaves
from treetune.models.readable.learning.selection.race import Entrant, Race


@dataclass(frozen=True)
class Comparison:
    """Figures for a trial's run, and sentences for whoever reads its tree."""

    metrics: dict[str, float]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class _Rival:
    """The best tree of a simpler kind. `ratio` is its error over the winner's, on the `n_rows` that both were given."""

    n_leaves: int
    ratio: float
    n_rows: int


def compare_forms(race: Race, winner: Entrant, problem: Problem) -> Comparison:
    """Compare the winner with the best entrants of simpler forms, all as grown and before any round."""
    plain = _best_rival(race, winner, lambda form: form.splits == "plain")
    classic = _best_rival(race, winner, lambda form: form.is_classic)
    cart = _best_rival(race, winner, lambda form: bool(form.cart_leaf_rows))
    rivals = {"plain_splits": plain, "plain_constant": classic, "cart": cart}
    metrics = {f"{name}_error_ratio": rival.ratio for name, rival in rivals.items() if rival is not None}

    notes = []
    if plain is not None and winner.form.splits != "plain" and plain != classic:
        notes.append(_note("plain splits (one test each)", plain, problem))
    if classic is not None and not winner.form.is_classic:
        notes.append(_note("plain splits (one test each) and constant leaves", classic, problem))
    return Comparison(metrics, tuple(notes))


def _best_rival(race: Race, winner: Entrant, is_wanted: Callable[[Form], bool]) -> _Rival | None:
    """Of the wanted entrants that stayed in the race longest, return the best."""
    wanted = [entrant for entrant in race.entrants if is_wanted(entrant.form)]
    if not wanted:
        return None
    best = min(wanted, key=lambda entrant: (-len(entrant.losses), race.error(entrant, len(entrant.losses))))
    n_folds = len(best.losses)
    winners_error = race.error(winner, n_folds)
    if not winners_error:
        return None
    n_leaves = max(count_leaves(draft.tree) for draft in best.drafts)
    return _Rival(n_leaves, race.error(best, n_folds) / winners_error, len(best.row_losses(n_folds)))


def _note(kind: str, rival: _Rival, problem: Problem) -> str:
    error = "log loss" if problem.task == "classification" else "RMSE"
    leaves = counted(rival.n_leaves, "leaf", "leaves")
    change = f"{abs(rival.ratio - 1):.1%} {'more' if rival.ratio >= 1 else 'less'}"
    return (
        f"The best tree with {kind} had {leaves} and {change} {error} than this form, "
        f"on {rival.n_rows:,} validation rows."
    )
