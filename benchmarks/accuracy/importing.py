"""A lab's own tile classifier, imported: python -m benchmarks.accuracy.importing WORK [PYTHON]

A ResNet-18's last layer learns the fields of half the colorectal patients, with its classes out of
order. It is adapted on 40 other cases, and tested on the rest. PYTHON has wsinfer installed.
"""

import json
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import tifffile
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch.jit._trace import trace

import napari_confgrade as cg
from benchmarks.accuracy.cohorts import GRADES, SLIDES, print_table, read, shown
from napari_confgrade.encoders.registry import IMAGENET_MEAN, IMAGENET_STD

CLASSES, SIDE, INPUT, ADAPTING = sorted(GRADES), 224, 160, 40
WSINFER = """
import json, sys, numpy, torch
from PIL import Image
from wsinfer.modellib.transforms import make_compose_from_transform_config
from wsinfer_zoo.client import ModelConfiguration

folder, tiles = sys.argv[1], numpy.load(sys.argv[2])
config = ModelConfiguration.from_dict(json.load(open(f"{folder}/config.json")))
transform = make_compose_from_transform_config(config.transform)
batch = torch.stack([transform(Image.fromarray(tile)) for tile in tiles])
print(torch.jit.load(f"{folder}/torchscript_model.pt")(batch).softmax(1).tolist())
"""


def tiles_of(slide: str, corners: np.ndarray) -> np.ndarray:
    whole = tifffile.imread(SLIDES / f"{slide}.tif")
    return np.array([whole[y : y + SIDE, x : x + SIDE] for x, y in corners.astype(int)])


def fed(tiles: np.ndarray, side: int) -> torch.Tensor:
    images = np.array([Image.fromarray(t).resize((side, side), Image.BILINEAR) for t in tiles])
    return torch.tensor((images / 255 - IMAGENET_MEAN) / IMAGENET_STD).float().permute(0, 3, 1, 2)


def classifier(slides: list[str]) -> torch.nn.Module:
    network, fields = (
        timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval(),
        read("colorectal", "fields.csv"),
    )
    own = [fields[fields.slide == slide] for slide in slides]
    batches = (
        fed(tiles_of(s, f[["x", "y"]].to_numpy()), INPUT) for s, f in zip(slides, own, strict=True)
    )
    vectors, grades = np.vstack([network(b) for b in batches]), np.hstack([f.grade for f in own])
    fitted = LogisticRegression(max_iter=2000, class_weight="balanced").fit(vectors, grades)
    network.reset_classifier(len(CLASSES))
    network.fc.weight.copy_(torch.tensor(fitted.coef_))
    network.fc.bias.copy_(torch.tensor(fitted.intercept_))
    return network.eval()


def saved(network: torch.nn.Module, work: Path) -> dict[str, tuple[object, dict, int]]:
    """Each form's source, its options, and the side of the network's input."""
    (folder := work / "wsinfer").mkdir(parents=True, exist_ok=True)
    example = torch.zeros(1, 3, SIDE, SIDE)
    for path in folder / "torchscript_model.pt", work / "own.pt":
        trace(network, example).save(path)
    torch.onnx.export(network, (example,), work / "own.onnx", verbose=False)
    transform = [
        {"name": "Resize", "arguments": {"size": INPUT}},
        {"name": "ToTensor"},
        {"name": "Normalize", "arguments": {"mean": IMAGENET_MEAN, "std": IMAGENET_STD}},
    ]
    config = {"spec_version": "1.0", "architecture": "resnet18", "num_classes": len(CLASSES)}
    config |= {"class_names": CLASSES, "patch_size_pixels": SIDE, "spacing_um_px": 1.0}
    (folder / "config.json").write_text(json.dumps(config | {"transform": transform}))
    told = {"classes": CLASSES, "mpp": 1, "tile_size": SIDE}
    others = {"ONNX": work / "own.onnx", "TorchScript": work / "own.pt", "Module": network}
    return {name: (source, told, SIDE) for name, source in others.items()} | {
        "WSInfer": (folder, {}, INPUT)
    }


@torch.no_grad()
def main(work: Path, python: str | None = None) -> None:
    warnings.simplefilter("ignore")
    labels = read("colorectal")
    patients = np.random.default_rng(0).permutation(list(labels.patient.unique()))
    taught, adapting, test = (
        labels[labels.patient.isin(part)]
        for part in np.split(patients, [len(patients) // 2, len(patients) // 2 + ADAPTING])
    )
    network, rows = classifier(list(taught.slide)), []
    for name, (source, options, side) in saved(network, work).items():
        model = cg.import_model(source, scale=GRADES, **options)
        found = [(s, model.grade(SLIDES / f"{s}.tif").tiles) for s in test.slide[:5]]
        tiles = np.vstack([tiles_of(slide, each[["x", "y"]].to_numpy()) for slide, each in found])
        ours = np.vstack([each[[f"p_{name}" for name in CLASSES]] for _, each in found])
        rows.append([name, f"{abs(ours - network(fed(tiles, side)).softmax(1).numpy()).max():.1e}"])
    if python:
        np.save(work / "tiles.npy", tiles)
        theirs = subprocess.check_output([python, "-c", WSINFER, source, work / "tiles.npy"])
        rows.append(["The wsinfer package", f"{abs(ours - json.loads(theirs)).max():.1e}"])
    print_table(["Form", "Largest difference in a tile's probability"], rows)
    models = {"Imported": model, "Adapted": cg.adapt(model, adapting, slides=SLIDES)}
    results = {
        name: cg.evaluate(each, test, slides=SLIDES).metrics for name, each in models.items()
    }
    rows = ([n, shown(m["auc"], m["intervals"]["auc"]), m["accuracy"]] for n, m in results.items())
    print_table([f"{len(test)} held-out cases", "Mean AUC", "Accuracy"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
