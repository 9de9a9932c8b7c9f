"""From a saved model and a user's request to its explanation."""

from treetune.inputs.tables import TableSource
from treetune.models.base.point_scale import PointScale
from treetune.models.explain.compose import compose_explanation
from treetune.models.explain.dossier import describe_given
from treetune.models.explain.measuring import measure_anew
from treetune.models.explain.subject import Member, Reasons, Row, Subject
from treetune.models.explanation import Explanation
from treetune.models.loading import LoadedModel
from treetune.models.metrics import Array
from treetune.models.reading import FeatureCache, read_to_measure


def explain_model(
    loaded: LoadedModel,
    x: Array | None,
    reasons: Reasons | None,
    measure: TableSource | None,
    scale: PointScale | None,
    cache: FeatureCache | None = None,
) -> Explanation:
    """Explain a model.

    Args:
        loaded: The model.
        x: A batch of the one encoded row or image whose answer is explained. Without it, the whole model is.
        reasons: Those of that row, if it is of a table.
        measure: A table on which to measure the figures anew.
        scale: That on which the user wants whole points.
        cache: What is known of the backbones' features of `x`.
    """
    saved = loaded.saved
    figures = [member.figures for member in saved.members]
    importance = None
    if measure is not None:
        examples = read_to_measure(saved.schema, measure)
        measured, importance = measure_anew(loaded.members, loaded.predict, saved.problem, examples, saved.decision)
        given = describe_given(measure, saved.problem, examples)
        figures = [stored | anew | {"given": given} for stored, anew in zip(figures, measured, strict=True)]
    members = [
        Member(model, share, loaded.lens(model), own_figures)
        for model, share, own_figures in zip(loaded.members, saved.shares, figures, strict=True)
    ]
    subject = Subject(saved.schema, saved.problem, members, saved.provenance, scale, saved.decision)
    row = None if x is None else Row(x[0], loaded.predict_each(x, cache)[:, 0], reasons)
    return compose_explanation(subject, row, importance)
