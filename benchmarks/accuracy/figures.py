"""The default recipe's figures: python -m benchmarks.accuracy.figures [--encoder E] [--views N]

Each is the mean over seeds, with a 95% interval from resampling patients alike for every seed.
"""

import argparse

import numpy as np

from benchmarks.accuracy.cohorts import SCALE, Encoded, Grader, default_encoder, print_table
from napari_confgrade.confidence.fitting import cross_fit, fit_policy
from napari_confgrade.confidence.outputs import probabilities
from napari_confgrade.confidence.scoring import Scored, score
from napari_confgrade.evaluation import weighted
from napari_confgrade.evaluation.bootstrap import Bootstrap, Figures
from napari_confgrade.evaluation.comparison import surer_half
from napari_confgrade.evaluation.performance import Performance
from napari_confgrade.results.maps import by_support
from napari_confgrade.training.mil.ensemble import Ensemble
from napari_confgrade.training.recipes import DEFAULT_ENCODER, Recipe


class OutOfFold:
    def __init__(self, data: Encoded, ensemble: Ensemble) -> None:
        cohort, graders = ensemble.validation, data.fold_graders(ensemble)
        policy, fields = fit_policy(cohort), data.field_grades
        self.scored, t = cross_fit(cohort, policy), policy.temperature
        maps = [graders[fold](bag).maps for fold, bag in zip(cohort.folds, data.bags, strict=True)]
        self.tile_p = probabilities(np.concatenate([each.risks for each in maps]), t)
        self.tile_truth, self.tiles = np.concatenate(fields), [len(each) for each in fields]
        self.mixed = np.array([len(set(each)) > 1 for each in fields])
        slides = zip(fields, maps, self.scored.grades, strict=True)
        self.top = np.array([own[by_support(m, grade, grade, t)[0]] for own, m, grade in slides])

    def __call__(self, weights: np.ndarray) -> Figures:
        scored, truth, right = self.scored, self.scored.cohort.truth, ~self.scored.wrong
        overall, confidence = Performance.of(scored).overall(weights), scored.measures["confidence"]
        by_tile = weights.repeat(self.tiles, axis=0)
        tile_aucs = [
            weighted.auc(self.tile_p[:, k], self.tile_truth == k, by_tile)
            for k in range(len(SCALE))
        ]
        return {
            "Mean AUC": overall["auc"],
            "Accuracy": overall["accuracy"],
            "Kappa": overall["kappa"],
            "High-grade recall": weighted.share(right, truth == 2, weights),
            "Error AUROC": weighted.auc(-confidence, scored.wrong, weights),
            "Accuracy, confident half": weighted.share(right, surer_half(confidence), weights),
            "ECE": weighted.calibration_errors(scored.probabilities.max(axis=1), right, weights)[0],
            "Accepted": weighted.mean(scored.accepted, weights),
            "Errors among accepted": weighted.share(scored.wrong, scored.accepted, weights),
            "Unfamiliar": weighted.mean(scored.unfamiliar, weights),
            "Tile AUC": np.mean(tile_aucs, axis=0),
            "Top tile has the worst grade": weighted.share(self.top == truth, self.mixed, weights),
        }


class External:
    def __init__(self, data: Encoded, ensemble: Ensemble) -> None:
        grader = Grader(ensemble.head, ensemble.info, ensemble.familiarity)
        cohort = data.cohort([grader(bag) for bag in data.bags])
        self.scored: Scored = score(cohort, fit_policy(ensemble.validation))

    def __call__(self, weights: np.ndarray) -> Figures:
        scored = self.scored
        aucs = Performance.of(scored).overall(weights)["grade_auc"]
        return {
            "External: carcinoma AUC": aucs[-1],
            "External: benign AUC": aucs[0],
            "External: accuracy": weighted.mean(~scored.wrong, weights),
            "External: unfamiliar": weighted.mean(scored.unfamiliar, weights),
            "External: accepted": weighted.mean(scored.accepted, weights),
            "External: accepted and wrong": weighted.mean(scored.accepted & scored.wrong, weights),
        }


def report(runs: list[OutOfFold] | list[External]) -> None:
    def mean(weights: np.ndarray) -> Figures:
        each = [run(weights) for run in runs]
        return {name: np.mean([found[name] for found in each], axis=0) for name in each[0]}

    cohort = runs[0].scored.cohort
    seeds = [run(np.ones((len(cohort), 1))) for run in runs]
    rows = []
    for name, found in Bootstrap(cohort.patients, 1000, 0)(mean).items():
        low, high = (np.nan, np.nan) if found["interval"] is None else found["interval"]
        each = ", ".join(f"{seed[name].item():.3f}" for seed in seeds)
        rows.append([name, f"{found['value']:.3f} ({low:.2f}–{high:.2f})", each])
    print_table(["Figure", "Mean (95% interval)", "By seed"], rows)


def shuffled_auc(data: Encoded, recipe: Recipe, seed: int) -> float:
    """The out-of-fold AUC when each patient gets another patient's grade."""
    _, first, owners = np.unique(data.labelled.patients, return_index=True, return_inverse=True)
    truth = np.random.default_rng(seed).permutation(data.labelled.truth[first])[owners]
    cohort = data.fit(recipe.model_copy(update={"seeds": 1}), seed, truth=truth).validation
    scored = cross_fit(cohort, fit_policy(cohort))
    return Performance.of(scored).overall(np.ones((len(cohort), 1)))["auc"].item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default=DEFAULT_ENCODER)
    parser.add_argument("--views", type=int, default=Recipe().views)
    parser.add_argument("--runs", type=int, default=3, help="seeds, from 0")
    parser.add_argument("--shuffles", type=int, default=0, help="runs with shuffled grades")
    options = parser.parse_args()
    encoder, recipe = default_encoder(options.encoder), Recipe(views=options.views)
    data = Encoded.of("colorectal", encoder, recipe.views)
    ensembles = [data.fit(recipe, seed) for seed in range(options.runs)]
    report([OutOfFold(data, ensemble) for ensemble in ensembles])
    external = Encoded.of("colorectal-external", encoder)
    report([External(external, ensemble) for ensemble in ensembles])
    for seed in range(options.shuffles):
        print(f"Mean AUC with grades shuffled by patient: {shuffled_auc(data, recipe, seed):.3f}")


if __name__ == "__main__":
    main()
