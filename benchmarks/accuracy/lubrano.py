"""Lubrano et al.'s tables: python -m benchmarks.accuracy.lubrano WORK [--epochs N] [--seeds N]
[--tcga]

The paper's recipe on the last layer of a frozen ResNet-18, out of fold. Table 1 takes `--seeds`
members a fold; losses and costs are compared on the first of them. With `--tcga`, the two claims
that matter most are tried on whole slides of four organs, from their features.
"""

import argparse
import json
import warnings
from functools import partial
from pathlib import Path

from benchmarks.accuracy import tcga
from benchmarks.accuracy.cohorts import GRADES, print_table, read, shown, trained

MEASURES = ("mc_dropout_risk", "raw_risk", "ensemble_risk", "confidence", "mc_dropout", "ensemble")


def metrics(out: Path, **options: object) -> dict:
    return trained(out, read("colorectal"), recipe="lubrano", **options).validation.metrics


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


def on_whole_slides(work: Path, options: dict) -> None:
    measures, losses = [], []
    for cohort in tcga.COHORTS:
        run = partial(tcga.trained, cohort=cohort, recipe="lubrano", **options)
        found = run(work / f"{cohort}-lubrano").validation.metrics
        each = (found["measures"][name] for name in MEASURES[:4])
        cells = (
            f"{shown(**m['error_auroc'])}; {shown(m['halves']['gap']['auc']['value'])}"
            for m in each
        )
        measures.append([cohort, *cells])
        rival = run(work / f"{cohort}-cross-entropy", loss="cross-entropy").validation.metrics
        keys = "kappa", "mean_cost", "neighbours"
        losses.append([cohort, *(f"{found[key]:.2f} / {rival[key]:.2f}" for key in keys)])
    labels = [found["measures"][name]["label"] for name in MEASURES[:4]]
    print_table(["Error AUROC; AUC gap", *labels], measures)
    print_table(["SOSR / cross-entropy", "Kappa", "Mean cost", "Top two adjacent"], losses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--tcga", action="store_true")
    options = vars(parser.parse_args())
    warnings.simplefilter("ignore")
    work = options.pop("work")
    if options.pop("tcga"):
        return on_whole_slides(work, options)
    table_1(metrics(work / "lubrano", **options))
    rows = []
    for name, loss, costs in [
        ("SOSR, the paper's costs", "sosr", None),
        ("SOSR, linear costs", "sosr", "linear"),
        ("SOSR, quadratic costs", "sosr", "quadratic"),
        ("Cross-entropy", "cross-entropy", None),
    ]:
        scale = costs and work / f"{costs}.json"
        if scale:
            scale.write_text(json.dumps({"grades": GRADES, "costs": costs}))
        changes = {"seeds": 1, "loss": loss, "scale": scale}
        found = metrics(work / f"lubrano-{loss}-{costs}", **options | changes)
        keys = "auc", "accuracy", "kappa", "error_auroc", "neighbours"
        rows.append([name, *(shown(found[key], found["intervals"][key]) for key in keys)])
    print_table(["Loss", "AUC", "Accuracy", "Kappa", "Error AUROC", "Top two adjacent"], rows)


if __name__ == "__main__":
    main()
