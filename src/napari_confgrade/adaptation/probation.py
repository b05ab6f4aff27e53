"""What an audit changes: a certified copy of the model, or a new count."""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from napari_confgrade.adaptation.audit import Audit
from napari_confgrade.adaptation.readings import GradedSlide
from napari_confgrade.confidence.policy import Basis, Count
from napari_confgrade.confidence.sequential import DELTA
from napari_confgrade.errors import ConfgradeError
from napari_confgrade.files import is_writable
from napari_confgrade.models.folder import ModelFolder, copy_model, describe_model, open_model
from napari_confgrade.records import changed


def write_certified(audit: Audit, out: Path) -> ModelFolder:
    """A copy of the model that accepts the slides which pass its thresholds."""
    assert audit.state == "certified"
    model, policy = audit.model, audit.model.info.policy
    if not policy.thresholds.basis.certified:
        checked, wrong = audit.certificate
        count = changed(
            audit.count,
            checked=checked,
            wrong=wrong,
            alarm="",
            certified_at=datetime.now(UTC),
            slides=tuple(sorted(slide.code for slide in audit.counted)),
            unfamiliar=sum(slide.unfamiliar for slide in audit.slides) / len(audit.slides),
        )
        basis = Basis(
            kind="certified", patients=checked, level=audit.max_error, delta=DELTA, count=count
        )
        policy = policy.with_thresholds(changed(policy.thresholds, basis=basis))
    written = copy_model(model, out, policy)
    model.copy_names(written)
    return written


def start_count(
    model: ModelFolder,
    *,
    confidence: float | None = None,
    max_error: float | None = None,
    alarm: str = "",
    slides: Iterable[GradedSlide] = (),
) -> ModelFolder:
    """Put a model on probation in its own folder. No earlier reading counts from now on.

    Those of the `slides` that were read are remembered, in case they are graded anew elsewhere.
    """
    if model.built_in:
        template = "The built-in model {name} cannot be put on probation: adapt it to get your own."
        raise ConfgradeError.of("built_in", template, name=model.info.name)
    if not is_writable(model.path):
        template = "{path} is read-only, so it cannot be put on probation: copy the {model}."
        raise ConfgradeError.of("unwritable", template, path=model.path)
    policy = model.info.policy
    old = policy.thresholds.basis
    spent = {*(old.count.slides if old.count else ()), *(s.code for s in slides if s.reading)}
    count = old.count.again() if old.count else Count.start()
    count = changed(count, max_error=max_error, alarm=alarm, slides=tuple(sorted(spent)))
    thresholds = changed(policy.thresholds, confidence=confidence, basis=Basis(count=count))
    describe_model(model.path, changed(model.info, policy=policy.with_thresholds(thresholds)))
    return open_model(model.path)
