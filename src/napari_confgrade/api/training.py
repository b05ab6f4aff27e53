"""The train job."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from napari_confgrade.api import groups
from napari_confgrade.api.calling import Outcome, as_text, python_function, temporary
from napari_confgrade.api.settings import Address, TableLike, about, conflict
from napari_confgrade.progress import Job

if TYPE_CHECKING:
    from napari_confgrade.api.model import Model
    from napari_confgrade.training.recipes import Plan

_OF_RECIPE = "head", "frozen", "loss", "balanced", "folds", "seeds", "epochs", "views", "holdout"


def _of_recipe(title: str, text: str, metavar: str | None = "N", **more: Any) -> Any:
    return about(title, f"{text} By default, the recipe's.", metavar, **more)


class TrainSettings(groups.CohortOptions, groups.TileOptions, groups.DeviceOptions):
    """Train a model by folds of patients or sites. Run again, it goes on where it stopped."""

    labels: groups.Labels = Field(kw_only=False)
    out: groups.NewModel = None
    corrections: Annotated[
        TableLike | None,
        about("Corrections", "Reviewers' exported labels, which go first.", "TABLE"),
    ] = None
    scale: groups.ChosenScale = None
    encoder: Annotated[
        Address | None, about("Encoder", "A known, timm or Hugging Face name, or a folder.", "E")
    ] = None
    pooling: Annotated[
        Literal["mean", "stages", "cls", "cls+mean"] | None,
        _of_recipe("Pooling", "How the encoder's output becomes a vector.", None),
    ] = None
    recipe: Annotated[str, about("Recipe", "default, lubrano or carneiro.", "R")] = "default"
    head: Annotated[
        str | None,
        _of_recipe(
            "Head", "lesion, attention, bulk, gated or mean; for carneiro, bayesian or plain.", "H"
        ),
    ] = None
    frozen: Annotated[
        bool | None, about("Frozen", "For carneiro: do not fine-tune the encoder.")
    ] = None
    loss: Annotated[str | None, _of_recipe("Loss", "sosr or cross-entropy.", "L")] = None
    balanced: Annotated[
        bool | None,
        _of_recipe(
            "Balanced", "Draw each grade equally often.", None, flag="--balanced/--no-balanced"
        ),
    ] = None
    folds: Annotated[
        int | None, _of_recipe("Folds", "Folds of patients or sites.", ge=2, le=20)
    ] = None
    split_by: Annotated[
        Literal["patient", "site"],
        about("Split by", "With site, whole hospitals are held out: a harder, fairer test."),
    ] = "patient"
    seeds: Annotated[int | None, _of_recipe("Members", "Members in each fold.", ge=1, le=20)] = None
    epochs: Annotated[
        int | None, _of_recipe("Epochs", "The most epochs for a member.", ge=1, le=10_000)
    ] = None
    views: Annotated[
        int | None,
        _of_recipe("Views", "The most encodings of a slide, off the grid after one.", ge=1, le=64),
    ] = None
    holdout: Annotated[
        float | None,
        about("Hold-out", "Patients set aside to test the final model.", "SHARE", ge=0, le=0.5),
    ] = None
    min_tissue: Annotated[
        float | None, about("Least tissue", "Tissue that a tile needs; 0.25.", "SHARE", ge=0, le=1)
    ] = None
    outlines: Annotated[
        bool, about("Inside outlines", "Use only the tiles inside the outlines beside a slide.")
    ] = False
    raters: groups.Raters = ()
    seed: groups.Seed = 0
    scheduler: groups.Scheduler = None
    about: Annotated[str, groups.ABOUT] = ""

    def plan(self) -> "Plan":
        """Raises ConfgradeError for settings that do not go together."""
        from napari_confgrade.confidence.scale import DEFAULT_SCALE, load_scale
        from napari_confgrade.training.recipes import Plan, choose_recipe

        if self.features and (self.encoder or self.pooling):
            raise conflict("Features are already encoded: drop {encoder} and {pooling}.")
        recipe = choose_recipe(self.recipe, **{name: getattr(self, name) for name in _OF_RECIPE})
        return Plan(
            scale=DEFAULT_SCALE if self.scale is None else load_scale(self.scale),
            recipe=recipe,
            encoder=self.encoder or recipe.encoder,
            pooling=self.pooling,
            tiling=self.tiling(self.encoder, self.min_tissue),
            split_by=self.split_by,
            outlines=self.outlines,
            seed=self.seed,
            device=self.device,
            exact=self.exact,
            about=self.about,
        )


def train_job(settings: TrainSettings) -> Job[Outcome["Model"]]:
    """Returns the Model, whose `validation` and `holdout` hold the report's figures.

    Tables may be DataFrames. Without `out`, the model lasts until Python ends, unless it is saved.
    """
    plan = settings.plan()
    files = settings.cohort(settings.labels, settings.raters, settings.corrections)

    from napari_confgrade.api.model import Model
    from napari_confgrade.evaluation.job import REPORT
    from napari_confgrade.training import job

    out = settings.out or temporary("model")
    trained = yield from job.train(files, out, plan, scheduler=settings.scheduler)
    facts = {
        **trained.validation.headline("Out-of-fold"),
        **(trained.holdout.headline("Hold-out") if trained.holdout else {}),
        "Thresholds": trained.model.info.policy.thresholds.basis.describe(),
        "Model": out,
        "Report": out / REPORT,
        "Report with names": trained.model.report_path,
        "Worth a second look": trained.model.second_look_path,
    }
    model = Model(trained.model, device=settings.device, exact=settings.exact)
    return Outcome(model, as_text(facts), trained.failed)


train = python_function("train", TrainSettings, train_job)
