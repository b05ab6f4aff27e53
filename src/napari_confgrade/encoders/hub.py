"""Finding an encoder's files on this machine, or downloading them once from Hugging Face."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants

from napari_confgrade.errors import ModelError
from napari_confgrade.files import cache_folder
from napari_confgrade.progress import Job, Notice

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
WEIGHTS = ("model.safetensors", "pytorch_model.bin")
GRAPH = "model.onnx"  # an imported classifier


def weights_file(folder: Path) -> Path | None:
    """The file of weights in an encoder's folder, or None if the folder is incomplete."""
    found = [folder / name for name in (*WEIGHTS, GRAPH) if (folder / name).is_file()]
    return found[0] if found and (folder / CONFIG).is_file() else None


def encoder_files(folder: Path) -> list[Path]:
    """The files that make up the encoder in a folder."""
    candidates = [folder / CONFIG, folder / PREPROCESSOR, weights_file(folder)]
    return [path for path in candidates if path and path.is_file()]


def checksum(folder: Path) -> str:
    """The SHA-256 of an encoder's weights. Raises ModelError if the folder is incomplete."""
    weights = weights_file(folder)
    if not weights:
        raise ModelError(
            f"{folder} is no complete encoder: it needs {CONFIG} and {' or '.join(WEIGHTS)}."
        )
    with weights.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fetch(repository: str, revision: str | None = None) -> Job[Path]:
    """The local folder with an encoder's files, downloaded if need be. Raises ModelError."""
    by_hand = cache_folder() / "encoders" / repository
    if weights_file(by_hand):
        return by_hand
    if cached := _cached(repository, revision):
        return cached

    from huggingface_hub import errors  # which imports the HTTP client

    yield Notice(
        f"Downloading the encoder {repository} from huggingface.co; this happens once.",
        code="downloading",
    )
    page = f"https://huggingface.co/{repository}"
    copy = f"copy {CONFIG} and {WEIGHTS[0]} (or {WEIGHTS[1]}), with any {PREPROCESSOR}, "
    copy += f"from {page} into {by_hand}"
    try:
        with without_telemetry():
            return _download(repository, revision)
    except errors.GatedRepoError as error:
        raise ModelError(
            f"The encoder {repository} is gated: ask for access at {page}, then run "
            f"`hf auth login`; or {copy}."
        ) from error
    except Exception as error:  # the HTTP client's own errors come through as well
        raise ModelError(
            f"The encoder {repository} could not be downloaded: check its name, the connection "
            f"and, if it is gated, your access (`hf auth login`); or {copy}."
        ) from error


@contextmanager
def without_telemetry() -> Iterator[None]:
    """Turn off Hugging Face's telemetry for the block, and then restore the user's setting."""
    before, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = before


def _cached(repository: str, revision: str | None) -> Path | None:
    """The newest complete download of the repository in Hugging Face's cache, or None."""
    cache = Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"
    complete = filter(weights_file, cache.glob(f"snapshots/{revision or '*'}"))
    return max(complete, key=lambda path: path.stat().st_mtime, default=None)


def _download(repository: str, revision: str | None) -> Path:
    """Download an encoder. The weights come last, so a folder that has them is complete."""
    download = partial(huggingface_hub.snapshot_download, repository)
    folder = Path(download(revision=revision, allow_patterns=[CONFIG, PREPROCESSOR]))
    for name in WEIGHTS:
        if not weights_file(folder):
            download(revision=folder.name, allow_patterns=[name])
    return folder
