"""An encoder's files: found on this machine, or downloaded once from Hugging Face."""

import hashlib
from functools import partial
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants, errors

from napari_confgrade.errors import ModelError
from napari_confgrade.files import cache_folder
from napari_confgrade.progress import Job, Notice

CONFIG = "config.json"
PREPROCESSOR = "preprocessor_config.json"
WEIGHTS = ("model.safetensors", "pytorch_model.bin")
GRAPH = "model.onnx"  # an imported classifier


def weights_file(folder: Path) -> Path | None:
    """The weights of a complete encoder folder, or None."""
    found = [folder / name for name in (*WEIGHTS, GRAPH) if (folder / name).is_file()]
    return found[0] if found and (folder / CONFIG).is_file() else None


def encoder_files(folder: Path) -> list[Path]:
    """The files that make up the encoder in a folder."""
    candidates = [folder / CONFIG, folder / PREPROCESSOR, weights_file(folder)]
    return [path for path in candidates if path and path.is_file()]


def checksum(folder: Path) -> str:
    """The SHA-256 of an encoder's weights. Raises ModelError if the folder is incomplete."""
    if not (weights := weights_file(folder)):
        raise ModelError(
            f"{folder} is no complete encoder: it needs {CONFIG} and {' or '.join(WEIGHTS)}."
        )
    with weights.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fetch(repository: str, revision: str | None = None) -> Job[Path]:
    """The folder with a repository's files. The network is used only if they are not here."""
    by_hand = cache_folder() / "encoders" / repository
    if weights_file(by_hand):
        return by_hand
    if cached := _cached(repository, revision):
        return cached

    yield Notice(
        f"Downloading the encoder {repository} from huggingface.co; this happens once.",
        code="downloading",
    )
    page = f"https://huggingface.co/{repository}"
    copy = f"copy {CONFIG} and {WEIGHTS[0]} (or {WEIGHTS[1]}), with any {PREPROCESSOR}, "
    copy += f"from {page} into {by_hand}"
    theirs, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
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
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = theirs


def _cached(repository: str, revision: str | None) -> Path | None:
    """A download that was finished. With no revision, any will do."""
    cache = Path(constants.HF_HUB_CACHE) / f"models--{repository.replace('/', '--')}"
    found = sorted(
        cache.glob(f"snapshots/{revision or '*'}"), key=lambda path: -path.stat().st_mtime
    )
    return next(filter(weights_file, found), None)


def _download(repository: str, revision: str | None) -> Path:
    """The weights come last, so a folder that has them lacks no file that the hub has."""
    download = partial(huggingface_hub.snapshot_download, repository)
    folder = Path(download(revision=revision, allow_patterns=[CONFIG, PREPROCESSOR]))
    for name in WEIGHTS:
        if not weights_file(folder):
            download(revision=folder.name, allow_patterns=[name])
    return folder
