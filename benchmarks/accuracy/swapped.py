"""Does the second-look list find wrong labels? python -m benchmarks.accuracy.swapped WORK

A tenth of the colorectal cases get another grade at random, and the default recipe trains on them.
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks.accuracy.cohorts import GRADES, print_table, read, trained


def main(work: Path) -> None:
    labels, rng = read("colorectal"), np.random.default_rng(0)
    tenth = len(labels) // 10
    swapped = labels.iloc[rng.choice(len(labels), tenth, replace=False)]
    others = [rng.choice([g for g in GRADES if g != grade]) for grade in swapped.grade]
    labels.loc[swapped.index, "grade"] = others
    listed = trained(work / "swapped", labels).validation.second_look.slide.isin(swapped.slide)
    row = [tenth, listed[:tenth].sum(), len(listed), listed.sum()]
    print_table(["Swapped", "Among the cohort's top tenth", "Listed", "Swapped and listed"], [row])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
