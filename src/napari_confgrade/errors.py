"""The errors that users meet. Each message is a sentence that names the cause and the remedy."""

from typing import Any, Literal, Self

from napari_confgrade.messages import Message
from napari_confgrade.wording import without_secrets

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

    `code` names the kind of fault, and `setting` the option that is at fault, if one is.
    It is no RuntimeError, because napari's generator workers swallow those.
    """

    _kind = "refused"  # the code of a message that has none of its own

    @classmethod
    def of(cls, code: str, template: str, /, **values: Any) -> Self:
        """The error that says this Message."""
        return cls(Message(code, template, **values))

    @property
    def message(self) -> Message:
        text = self.args[0] if self.args else ""
        return text if isinstance(text, Message) else Message(self._kind, "{text}", text=text)

    @property
    def code(self) -> str:
        return self.message.code

    @property
    def setting(self) -> str | None:
        return next(iter(self.message.settings), None)


class ModelError(ConfgradeError):
    """A model or an encoder that cannot be loaded or run."""

    _kind = "bad_model"


class SlideError(ConfgradeError):
    """One slide that cannot be shown or graded. `status` is the word for it in results.csv."""

    def __init__(self, message: str, status: Refusal = "unreadable") -> None:
        super().__init__(message)
        self.status = self._kind = status


def cause_of(error: BaseException, *, hiding: str = "") -> str:
    """A library's complaint, cut to fit in brackets in a sentence."""
    text = without_secrets(getattr(error, "strerror", None) or str(error).replace(hiding, ""))
    return " ".join(text.split()).rstrip(".")[:200] or type(error).__name__
