"""The report's opening: a verdict on the metrics in plain sentences, and what to do next."""

from typing import Any

from napari_confgrade.wording import counted

Metrics = dict[str, Any]
_SMALL_COHORT = 50  # patients
_FEW_OF_A_GRADE = 20  # slides
_TOO_MANY_ERRORS = 0.1  # among accepted slides
_LOW_COVERAGE = 0.85


def is_chance(metrics: Metrics) -> bool:
    """Whether the mean AUC, or the lower end of its interval, is no better than chance."""
    interval = metrics["intervals"]["auc"]
    return metrics["auc"] is not None and (interval[0] if interval else metrics["auc"]) <= 0.5


def verdict(metrics: Metrics) -> list[str]:
    """Five lines: on accuracy, the weakest grade, confidence, the flags and the grade range."""
    return [line(metrics) for line in (_grading, _weakest, _confidence, _flags, _range)]


def next_steps(metrics: Metrics) -> list[str]:
    """One to three pieces of advice for the user, the most pressing first."""
    sites, errors = metrics["sites"] or {}, metrics["flags"]["errors"]
    growing = (metrics.get("learning_curve") or {}).get("growing", [])
    growing = [] if is_chance(metrics) else growing
    rare = [each["grade"] for each in metrics["per_grade"] if each["n"] < _FEW_OF_A_GRADE]
    doubted = metrics["contradicted"]
    steps = {
        "Do not use this model's grades here. Check that the labels belong to these slides and "
        "that the pixel size is right, then adapt or retrain the model.": is_chance(metrics),
        "Do not rely on the accept flag here until the model is calibrated on these slides.": (
            errors["total"] and errors["value"] > _TOO_MANY_ERRORS
        ),
        "Site and grade go together in this cohort, so train with whole sites held out before "
        "you trust these figures at another site.": (
            sites.get("confounded") and sites.get("held_out") is False
        ),
        f"Look again at the {counted(doubted, 'label')} that the model contradicts.": doubted,
        f"Add slides: the learning curve is still rising for {_named(growing)}.": growing,
        f"Add slides of {_named(rare)}: under {_FEW_OF_A_GRADE} say little about a grade.": (
            rare and metrics["patients"] >= _SMALL_COHORT
        ),
        f"Add patients: with under {_SMALL_COHORT}, every figure is rough.": (
            metrics["patients"] < _SMALL_COHORT
        ),
    }
    last = "Calibrate on other patients from your own lab, then audit the accepted slides in use."
    return [step for step, applies in steps.items() if applies][:3] or [last]


def _grading(metrics: Metrics) -> str:
    right = f"{metrics['accuracy']:.1%} of the slides{_bounds(metrics['intervals']['accuracy'])}"
    line = f"The model gave the right grade to {right}."
    if metrics["auc"] is None:
        return line
    auc = f"Its mean AUC is {metrics['auc']:.2f}, where 0.5 is chance and 1 is perfect"
    if is_chance(metrics):
        return f"The model is not shown to be better than chance. {auc}. {line}"
    return f"{line} {auc}."


def _weakest(metrics: Metrics) -> str:
    present = (each for each in metrics["per_grade"] if each["n"])
    weakest = min(present, key=lambda each: each["recall"]["value"])
    recall = weakest["recall"]["value"]
    if recall == 1:
        return "It made no error in any grade that the cohort has."
    slides = counted(weakest["n"], "slide")
    return f"It did worst on the grade “{weakest['grade']}”, with {recall:.1%} of {slides} right."


def _confidence(metrics: Metrics) -> str:
    share, interval = metrics["error_auroc"], metrics["intervals"]["error_auroc"]
    if share is None:
        return (
            "Whether confidence points to the errors cannot be told "
            "without both right and wrong slides."
        )
    opening = "This cohort does not show that confidence points to the errors."
    if interval and interval[0] > 0.5:
        opening = "Confidence points to the errors."
    return (
        f"{opening} Of one right and one wrong slide, the wrong one was the less confident "
        f"{share:.1%} of the time{_bounds(interval)}; chance gives 50%."
    )


def _flags(metrics: Metrics) -> str:
    flags, errors = metrics["flags"], metrics["flags"]["errors"]
    if errors["total"]:
        return (
            f"The flags accept {errors['total'] / metrics['n']:.1%} of the slides, and "
            f"{errors['value']:.1%} of those are wrong{_bounds(errors['interval'])}."
        )
    why = "none was both sure enough and free of warnings"
    if flags["thresholds"]["confidence"] > 1:
        why = "no threshold was shown to keep the errors among them low enough"
    return f"The flags accept no slide, as {why}: a reader must grade each one."


def _range(metrics: Metrics) -> str:
    ranges, count = metrics["ranges"], len(metrics["grades"])
    coverage, width = ranges["coverage"]["value"], ranges["mean_width"]
    name = "grade range" if metrics["ordered"] else "set of plausible classes"
    line = (
        f"The {name} held the true grade for {coverage:.1%} of the slides, "
        f"and spanned {width:.1f} of the {count} grades on average."
    )
    if coverage < _LOW_COVERAGE:
        return f"{line} That is too seldom to rule a grade out."
    if metrics["flags"]["errors"]["total"]:
        return line
    if is_chance(metrics) or width > 0.9 * sum(bool(each["n"]) for each in metrics["per_grade"]):
        return f"{line} So it hardly ever rules a grade out."
    return f"{line} It is still good for ruling grades out, and for checking a reader's grade."


def _bounds(interval: list[float] | None) -> str:
    return " (95% interval {:.1%} to {:.1%})".format(*interval) if interval else ""


def _named(grades: list[str]) -> str:
    return ", ".join(f"“{grade}”" for grade in grades)
