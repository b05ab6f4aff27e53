"""Lubrano et al.'s tables: python -m benchmarks.accuracy.lubrano [--epochs N] [--seeds N]

The paper's recipe on the last layer of a frozen ResNet-18, out of fold. Table 1 takes `--seeds`
members a fold; losses and costs are compared on the first of them.
"""

import argparse

from benchmarks.accuracy.cohorts import SCALE, Encoded, print_table
from napari_confgrade.confidence.cohort import Cohort
from napari_confgrade.confidence.fitting import fit_policy
from napari_confgrade.confidence.scale import Scale
from napari_confgrade.encoders.encoder import open_encoder
from napari_confgrade.encoders.runtime import choose_runtime
from napari_confgrade.evaluation.metrics import evaluate_cohort
from napari_confgrade.progress import finish
from napari_confgrade.training.recipes import DEFAULT_ENCODER, choose_recipe

MEASURES = ("mc_dropout_risk", "raw_risk", "ensemble_risk", "confidence", "mc_dropout", "ensemble")


def metrics(cohort: Cohort) -> dict:
    return evaluate_cohort(cohort, fit_policy(cohort, fit_temperature=False))


def shown(value: float | None, interval: list[float] | None = None) -> str:
    if value is None:
        return "undefined"
    return f"{value:.3f}" + (" ({:.2f} to {:.2f})".format(*interval) if interval else "")


def table_1(found: dict) -> None:
    rows = []
    for measure in (found["measures"][name] for name in MEASURES):
        low, high, gap = (measure["halves"][part] for part in ("low", "high", "gap"))
        pairs = [(low["auc"], high["auc"])]
        pairs += [(low["or_worse_npv"][k], high["or_worse_npv"][k]) for k in (2, 0)]
        auc, *npvs = (" / ".join(shown(half["value"]) for half in pair) for pair in pairs)
        rows.append(
            [measure["label"], auc, shown(**gap["auc"]), *npvs, shown(**measure["error_auroc"])]
        )
    print_table(["Measure", "AUC", "Gap", "NPV carcinoma", "NPV abnormal", "Error AUROC"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seeds", type=int)
    options = vars(parser.parse_args())
    encoder = finish(open_encoder(DEFAULT_ENCODER, choose_runtime(), tile_px=224))
    data = Encoded.of("colorectal", encoder)
    table_1(metrics(data.fit(choose_recipe("lubrano", **options)).validation))
    rows = []
    for name, loss, scale in [
        ("SOSR, the paper's costs", "sosr", SCALE),
        ("SOSR, linear costs", "sosr", Scale(grades=SCALE.grades, costs="linear")),
        ("SOSR, quadratic costs", "sosr", Scale(grades=SCALE.grades, costs="quadratic")),
        ("Cross-entropy", "cross-entropy", SCALE),
    ]:
        recipe = choose_recipe("lubrano", **options | {"seeds": 1, "loss": loss})
        found = metrics(data.fit(recipe, scale=scale).validation)
        keys = "auc", "accuracy", "kappa", "error_auroc", "neighbours"
        rows.append([name, *(shown(found[key], found["intervals"][key]) for key in keys)])
    print_table(["Loss", "AUC", "Accuracy", "Kappa", "Error AUROC", "Top two adjacent"], rows)


if __name__ == "__main__":
    main()
