"""The errors that users meet. Each message is a sentence that names the cause and the remedy."""

from typing import Literal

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
    """A request that cannot be met: a bad table, setting or path.

    It is no RuntimeError, because napari's generator workers swallow those.
    """


class ModelError(ConfgradeError):
    """A model or an encoder that cannot be loaded or run."""


class SlideError(ConfgradeError):
    """One slide that cannot be shown or graded. `status` is the word for it in results.csv."""

    def __init__(self, message: str, status: Refusal = "unreadable") -> None:
        super().__init__(message)
        self.status = status


def cause_of(error: BaseException, *, hiding: str = "") -> str:
    """A library's complaint, cut to fit in brackets in a sentence."""
    text = getattr(error, "strerror", None) or str(error).replace(hiding, "")
    return " ".join(text.split()).rstrip(".")[:200] or type(error).__name__
