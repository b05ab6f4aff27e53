"""The grader under the public Model, which the jobs use too."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from napari_confgrade.api.result import Result
from napari_confgrade.cohorts.sources import Source
from napari_confgrade.grading.grader import Memory
from napari_confgrade.grading.grader import Model as Grader
from napari_confgrade.progress import Job, Notice, Progress
from napari_confgrade.results.result import Settings


class NotingGrader(Grader):
    """Keeps the notices of a slide's grading with its result, so that they are stored too."""

    def steps(
        self, source: Source, settings: Settings, *, memory: Memory | None = None
    ) -> Job[Result]:
        job, notices = super().steps(source, settings, memory=memory), []
        try:
            while True:
                progress: Progress = next(job)
                if isinstance(progress, Notice):
                    notices.append(str(progress.stage))
                yield progress
        except StopIteration as end:
            result = Result.of(end.value)
        finally:
            job.close()
        provenance = result.provenance.model_copy(update={"notices": tuple(notices)})
        return replace(result, provenance=provenance)

    def __reduce__(self) -> tuple[object, ...]:
        return _adopted, (type(self), *super().__reduce__())


@lru_cache(maxsize=1)
def _adopted(kind: type[Grader], load: Callable[..., Grader], arguments: tuple[Any, ...]) -> Grader:
    model = kind.__new__(kind)
    vars(model).update(vars(load(*arguments)))
    return model
