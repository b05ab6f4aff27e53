"""Train the demo model's encoder from random weights, on synthetic tiles of known severity.

python scripts/demo_encoder.py FOLDER
"""

import io
import json
import sys
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score, confusion_matrix, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch.nn import functional

from napari_confgrade.demo.section import Section
from napari_confgrade.files import atomic

ARCHITECTURE = "test_byobnet"
TILE = 224  # pixels, at 1 µm/px
SECTION_UM = (1900, 1500)
SECTIONS, PROBE_SECTIONS, TILES_PER_SECTION = 240, 120, 16
STEPS, BATCH = 1200, 16
CUTS = torch.arange(1, 8) / 2  # the net learns whether a tile's severity reaches each of these


def train_encoder(folder: Path, *, seed: int = 0) -> None:
    """Train the encoder and save it, headless, as a local timm folder. `folder` must be new."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    with atomic(folder) as draft:
        net = _fit(rng, *_draw_tiles(rng, SECTIONS))
        draft.mkdir()
        weights = {name: value.contiguous() for name, value in net.state_dict().items()}
        (draft / "model.safetensors").write_bytes(save(weights))
        config = {
            "architecture": ARCHITECTURE,
            "num_classes": 0,
            "num_features": net.num_features,
            "pretrained_cfg": {
                "input_size": [3, TILE, TILE],
                "crop_pct": 1.0,
                "mean": IMAGENET_DEFAULT_MEAN,
                "std": IMAGENET_DEFAULT_STD,
                "num_classes": 0,
            },
        }
        (draft / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def probe(folder: Path, *, seed: int = 1) -> None:
    """Print how well a linear probe on the frozen vectors grades tiles of unseen sections."""
    net = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
    rng = np.random.default_rng(seed)

    def encode() -> tuple[np.ndarray, np.ndarray]:
        tiles, severities = _draw_tiles(rng, PROBE_SECTIONS // 2)
        with torch.inference_mode():
            vectors = torch.cat([net(_normalise(batch / 255)) for batch in tiles.split(BATCH)])
        return vectors.numpy(), severities.numpy().astype(int)

    classifier = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
    classifier.fit(*encode())
    vectors, grades = encode()
    found = classifier.predict(vectors)
    auc = roc_auc_score(grades, classifier.predict_proba(vectors), multi_class="ovr")
    kappa = cohen_kappa_score(grades, found, weights="quadratic")
    print(f"{len(grades)} synthetic tiles: accuracy {np.mean(found == grades):.3f}", end=", ")
    print(f"quadratic kappa {kappa:.3f}, mean AUC {auc:.3f}\n{confusion_matrix(grades, found)}")


def _draw_tiles(rng: np.random.Generator, sections: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Tiles as bytes (count, 3, TILE, TILE), and their severities."""
    tiles, severities = [], []
    for severity in rng.uniform(0, 4, sections):
        # Small seeds are left to the demo's slides, which the encoder must not have seen.
        seed = int(rng.integers(2**32, 2**63))
        section = Section(severity=severity, seed=seed, size_um=SECTION_UM, fragments=1)
        for left, top, truth in _choose_tiles(rng, section):
            zoom = 2 if rng.random() < 0.1 else 1  # most slides are scanned finer, then reduced
            pixels = section.draw(left * zoom, top * zoom, TILE * zoom, mpp=1 / zoom)
            assert pixels is not None, "chosen tiles hold tissue"
            file = io.BytesIO()
            quality, subsampling = int(rng.integers(70, 96)), int(rng.choice([0, 0, 2]))
            image = Image.fromarray(pixels).reduce(zoom)
            image.save(file, "JPEG", quality=quality, subsampling=subsampling)
            tiles.append(np.asarray(Image.open(file)))
            severities.append(truth)
    return torch.from_numpy(np.stack(tiles)).permute(0, 3, 1, 2), torch.tensor(severities)


def _choose_tiles(rng: np.random.Generator, section: Section) -> Iterable[tuple[int, int, float]]:
    """Left, top and severity of tissue tiles. Lesions are favoured, since most tissue is stroma."""
    corners = rng.integers(0, np.subtract(SECTION_UM, TILE), (10 * TILES_PER_SECTION, 2))
    truths = np.array([section.tile_severity(left, top, TILE) for left, top in corners])
    weights = np.nan_to_num(0.4 + truths)
    chosen = rng.choice(len(corners), TILES_PER_SECTION, replace=False, p=weights / weights.sum())
    return zip(*corners[chosen].T.tolist(), truths[chosen].tolist(), strict=True)


def _fit(rng: np.random.Generator, tiles: torch.Tensor, truths: torch.Tensor) -> torch.nn.Module:
    net = timm.create_model(ARCHITECTURE, num_classes=len(CUTS) + 1)
    net.to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(net.parameters(), weight_decay=0.03)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, STEPS, pct_start=0.15)
    for step in range(STEPS):
        batch = rng.choice(len(tiles), BATCH, replace=False)
        outputs = net(_normalise(_augment(rng, tiles[batch])))
        truth = truths[batch, None]
        loss = functional.smooth_l1_loss(outputs[:, :1] + 2, truth, beta=0.2)
        reached = torch.sigmoid((truth - CUTS) / 0.08)
        loss += 2 * functional.binary_cross_entropy_with_logits(outputs[:, 1:], reached)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step} of {STEPS}: loss {loss.item():.3f}", file=sys.stderr)
    net.reset_classifier(0)
    return net.eval()


def _augment(rng: np.random.Generator, tiles: torch.Tensor) -> torch.Tensor:
    """Turn and flip a batch, and vary each tile's stain and lamp. Values come out near 0 to 1."""
    tiles = tiles.rot90(int(rng.integers(4)), (2, 3))
    tiles = tiles.flip(3) if rng.random() < 0.5 else tiles
    shape = (len(tiles), 3, 1, 1)
    strength = (0.08 * torch.randn(len(tiles), 1, 1, 1) + 0.04 * torch.randn(shape)).exp()
    density = (tiles.contiguous().clamp(min=1) / 255).log()
    return (density * strength + 0.015 * torch.randn(shape)).exp()


def _normalise(tiles: torch.Tensor) -> torch.Tensor:
    mean, std = torch.tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD])[..., None, None]
    return ((tiles - mean) / std).contiguous(memory_format=torch.channels_last)


if __name__ == "__main__":
    train_encoder(Path(sys.argv[1]))
    probe(Path(sys.argv[1]))
