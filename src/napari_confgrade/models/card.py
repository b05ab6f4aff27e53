"""The model card: a README with what users should know before they trust a model."""

from pathlib import Path

from napari_confgrade.confidence.assessment import describe_large_slides
from napari_confgrade.confidence.measures import MEASURES
from napari_confgrade.confidence.policy import Thresholds
from napari_confgrade.encoders.description import NetworkInfo
from napari_confgrade.files import write_atomically
from napari_confgrade.models.description import DISCLAIMER, ModelInfo

_BY_LESIONS = "A slide has the grade of its worst lesion, in which touching tiles agree."
_BY_COUNT = "A slide has the worst grade that enough tiles show: 2 of 6, 7 of 100, 61 of 10,000."
_BY_SHARES = "A slide has the class with the highest mean probability over its tiles."
_IMPORTED = "Unfamiliar tissue cannot be told, and there are no ensemble or dropout measures."


def model_facts(info: ModelInfo) -> dict[str, str]:
    """The main facts about a model, by heading, for its card and for `confgrade info`."""
    policy, tiling, head = info.policy, info.tiling, info.head
    facts = {"Grades": ", ".join(info.scale.grades), "Encoder": info.encoder.name}
    if absent := info.training.get("cannot_give"):
        facts["Cannot give"] = f"{absent}, which no training patient had"
    if info.whole_image:
        facts["Images"] = f"whole, resized to {tiling.size_px} px"
        bayesian = f"Bayesian, {head.passes} MC passes, learned input dropout {head.dropout:.2f}"
        facts["Head"] = bayesian if head.passes else head.kind
    else:
        if isinstance(info.encoder, NetworkInfo):
            facts["Tiles"] = f"{tiling.size_px} px at {tiling.mpp:g} µm/px"
        facts["Head"] = head.kind
        if head.bar is not None:
            facts["Pooling"] = _BY_LESIONS
        if info.imported:
            pooling = facts.get("Pooling", _BY_COUNT if info.scale.ordered else _BY_SHARES)
            facts["Pooling"] = f"{pooling} {_IMPORTED}"
        else:
            facts["Ensemble"] = f"{head.folds} folds × {head.seeds} seeds"
        facts["Large slides"] = describe_large_slides(policy, info.scale)
    if info.adaptation:
        if info.adaptation.parent:
            facts["Parent"] = f"{info.adaptation.parent} ({info.adaptation.parent_id})"
        facts["Adapted"] = info.adaptation.describe()
    return facts | {
        "Temperature": f"{policy.temperature:.2f}",
        "Thresholds": f"{_limits(policy.thresholds)}. {policy.thresholds.basis.describe()}",
        "Training": ", ".join(f"{key} {value}" for key, value in info.training.items()),
        "Id": info.id,
    }


def _limits(thresholds: Thresholds) -> str:
    if thresholds.confidence > 1:
        return "none that a slide can pass"
    words = f"confidence at least {thresholds.confidence:.2f}"
    measure = MEASURES[thresholds.measure]
    if thresholds.uncertainty is None:
        return words
    side = "at least" if measure.higher_is_surer else "at most"
    return f"{words}; {measure.label} {side} {thresholds.uncertainty:.3g}"


def write_card(path: Path, info: ModelInfo) -> None:
    facts = "\n".join(f"- **{name}**: {text}" for name, text in model_facts(info).items())
    paragraphs = [
        f"# {info.name}",
        info.about,
        facts,
        "Its figures hold for slides like those it was validated on. In another lab, adapt and "
        "certify it: in the My lab dock, or with `confgrade adapt` and `confgrade audit`.",
        DISCLAIMER,
    ]
    text = "\n\n".join(filter(None, paragraphs))
    write_atomically(path, text.replace("<", "&lt;") + "\n")
