"""The errors that users meet. Each message is a sentence that names the cause and the remedy."""

from typing import Literal

from napari_confgrade.wording import as_keywords, options_in, without_secrets

Refusal = Literal[
    "missing",
    "unreadable",
    "no_mpp",
    "too_coarse",
    "too_large",
    "not_brightfield",
    "no_tissue",
    "mismatch",
    "failed",
]


class ConfgradeError(Exception):
    """A request that cannot be met: a bad table, option or path.

    `code` names the kind of fault. `message` names options as the command line does, and `str()`
    as Python does. It is no RuntimeError, because napari's generator workers swallow those.
    """

    code = "refused"

    def __init__(self, message: str, *, code: str = "") -> None:
        super().__init__(message)
        self.message, self.code = message, code or self.code

    def __str__(self) -> str:
        return as_keywords(self.message)

    @property
    def setting(self) -> str | None:
        """The keyword of the first option that the message names."""
        return next(iter(options_in(self.message)), None)


class ModelError(ConfgradeError):
    """A model or an encoder that cannot be loaded or run."""

    code = "bad_model"


class SlideError(ConfgradeError):
    """One slide that cannot be shown or graded. `status` is the word for it in results.csv."""

    def __init__(self, message: str, status: Refusal = "unreadable", *, code: str = "") -> None:
        super().__init__(message, code=code or status)
        self.status = status


def cause_of(error: BaseException, *, hiding: str = "") -> str:
    """An exception's message as one short line, without URL secrets or the text `hiding`."""
    text = without_secrets(getattr(error, "strerror", None) or str(error).replace(hiding, ""))
    return " ".join(text.split()).rstrip(".")[:200] or type(error).__name__
