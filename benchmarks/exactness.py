"""How far the tuned path strays from --exact, on any folder of slides.

python -m benchmarks.exactness SLIDES --model MODEL [--precision bf16]
"""

import argparse

import numpy as np

from napari_confgrade import Model, Result, SlideError, load_model
from napari_confgrade.cli.output import print_facts
from napari_confgrade.slides.scan import find_slides


def grade_both(paths: list[str], *models: Model) -> list[list[Result]]:
    pairs = []
    for path in paths:
        try:
            pairs.append([model.grade(path) for model in models])
        except SlideError as error:
            print(error)
    return pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("slides")
    parser.add_argument("--model", default="colorectal")
    parser.add_argument(
        "--precision", choices=["bf16"], help="Emulate it on a processor that lacks it."
    )
    options = parser.parse_args()
    exact, tuned = load_model(options.model, exact=True), load_model(options.model)
    tuned.runtime.precision = options.precision or tuned.runtime.precision

    pairs = grade_both(list(find_slides([options.slides]).slides.values()), exact, tuned)
    changed = [(a, b) for a, b in pairs if a.grade != b.grade]
    shifts = np.array(
        [abs(a.assessment.probabilities - b.assessment.probabilities).max() for a, b in pairs]
    )
    print_facts(
        {
            "Compared": f"{tuned.runtime} against {exact.runtime}",
            "Same grade": f"{len(pairs) - len(changed)} of {len(pairs)}",
            "Changed, and accepted by either": sum(
                "accept" in (a.flag, b.flag) for a, b in changed
            ),
            "Same flag": sum(a.flag == b.flag for a, b in pairs),
            "A slide's largest change in a probability": (
                f"median {np.median(shifts):.1e}, worst {shifts.max():.1e}"
            ),
        }
    )


if __name__ == "__main__":
    main()
