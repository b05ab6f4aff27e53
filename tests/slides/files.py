"""Synthetic pictures, and writers that save them in each slide format. Writers return the path."""

import json
import struct
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import imagecodecs
import numpy as np
import tifffile
from PIL import Image

GLASS = (242, 241, 243)
EOSIN, HAEMATOXYLIN = (225, 140, 190), (90, 50, 140)


def glass(width, height, colour=GLASS):
    return np.full((height, width, 3), colour, np.uint8)


def stain(width, height, *, mpp=1.0, colours=(EOSIN, HAEMATOXYLIN), seed=0):
    """Synthetic tissue from edge to edge: nuclei of about 6 µm, the same at any pixel size."""
    shape = round(height * mpp / 6) + 1, round(width * mpp / 6) + 1
    nuclei = np.random.default_rng(seed).random(shape) < 0.3
    cells = Image.fromarray(np.array(colours, np.uint8)[nuclei.astype(int)])
    box = 0, 0, width * mpp / 6, height * mpp / 6
    return np.array(cells.resize((width, height), Image.Resampling.NEAREST, box))


def section(*, mpp=1.0, colours=(EOSIN, HAEMATOXYLIN), seed=0):
    """1120 × 896 µm of glass, with synthetic tissue that fills the six tiles of SECTION_TILES."""
    pixels = glass(round(1120 / mpp), round(896 / mpp))
    tile = round(224 / mpp)
    tissue = stain(3 * tile, 2 * tile, mpp=mpp, colours=colours, seed=seed)
    pixels[tile : 3 * tile, tile : 4 * tile] = tissue
    return pixels


SECTION_TILES = [[x, y] for y in (224, 448) for x in (224, 448, 672)]


def shrink(pixels, factor):
    """A level as scanners make it, with its size rounded down."""
    height, width = (side // factor for side in pixels.shape[:2])
    return np.asarray(Image.fromarray(pixels).reduce(factor))[:height, :width]


def write_tiff(path, pixels, *, mpp=1.0, factors=(1, 4), tile=256, **options):
    """A tiled TIFF pyramid, lossless unless `options` for tifffile say otherwise."""
    options = {"compression": "zlib", "photometric": "rgb", "metadata": None} | options
    with tifffile.TiffWriter(path) as tiff:
        for factor in factors:
            if mpp:
                options |= {"resolution": (1e4 / mpp / factor,) * 2, "resolutionunit": "CENTIMETER"}
            level = shrink(pixels, factor)
            tiff.write(level, tile=(tile, tile), subfiletype=int(factor > 1), **options)
    return path


def write_svs(path, pixels, *, mpp=1.0, factors=(1, 4), label=None, header="", compression="zlib"):
    """An Aperio slide. `header` is added to its description."""
    title = "Aperio Image Library v12\n"
    common = {"photometric": "rgb", "metadata": None}
    tiled = {"tile": (240, 240), "compression": compression, **common}
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(pixels, description=f"{title}|AppMag = 20|MPP = {mpp}|{header}", **tiled)
        tiff.write(shrink(pixels, 16), description=title, **common)
        for factor in factors[1:]:
            tiff.write(shrink(pixels, factor), description=title, **tiled)
        if label is not None:
            tiff.write(label, description=f"{title}label 1x1", subfiletype=1, **common)
    return path


def write_ome_tiff(path, pixels, *, mpp=1.0, factors=(1, 4), unit="µm"):
    """An OME-TIFF with its levels in sub-IFDs. `mpp` is in `unit`."""
    metadata = {f"PhysicalSize{axis}": mpp for axis in "XY"}
    metadata |= {f"PhysicalSize{axis}Unit": unit for axis in "XY"}
    options = {"tile": (256, 256), "compression": "zlib", "photometric": "rgb"}
    with tifffile.TiffWriter(path, ome=True) as tiff:
        tiff.write(pixels, subifds=len(factors) - 1, metadata=metadata, **options)
        for factor in factors[1:]:
            tiff.write(shrink(pixels, factor), subfiletype=1, **options)
    return path


def write_ome_zarr(path, pixels, *, mpp=1.0, factors=(1, 4), version="0.4", levels=None):
    """A TCZYX OME-Zarr. `levels` replaces the arrays, while `factors` is what the metadata says."""
    import zarr

    group = zarr.create_group(path, zarr_format=2 if version == "0.4" else 3)
    datasets = []
    levels = levels or [shrink(pixels, factor) for factor in factors]
    # The names sort in the wrong order, which a reader must not rely on.
    for name, factor, level in zip("zyxwvuts", factors, levels, strict=False):
        planes = np.moveaxis(level, 2, 0)[None, :, None]
        group.create_array(name, data=planes, chunks=(1, 1, 1, 256, 256))
        scale = [1, 1, 1, *[(mpp or 1) * factor] * 2]
        datasets.append(
            {"path": name, "coordinateTransformations": [{"type": "scale", "scale": scale}]}
        )
    unit = {"unit": "micrometer"} if mpp else {}
    axes = [{"name": "t", "type": "time"}, {"name": "c", "type": "channel"}]
    axes += [{"name": name, "type": "space", **unit} for name in "zyx"]
    image = {"axes": axes, "datasets": datasets}
    if version == "0.4":
        group.attrs["multiscales"] = [image | {"version": version}]
    else:
        group.attrs["ome"] = {"version": version, "multiscales": [image]}
    return path


def write_picture(path, pixels, **options):
    Image.fromarray(pixels).save(path, **options)
    return path


def _tiles(pixels, side):
    height, width = pixels.shape[:2]
    padded = np.pad(pixels, [(0, -height % side), (0, -width % side), (0, 0)], mode="edge")
    for y in range(0, height, side):
        for x in range(0, width, side):
            yield x // side, y // side, np.ascontiguousarray(padded[y : y + side, x : x + side])


def write_scenes(path, scenes):
    """An OME-TIFF of several images, from each one's name to its pixels and its µm/px."""
    with tifffile.TiffWriter(path, ome=True) as tiff:
        for name, (pixels, mpp) in scenes.items():
            metadata = {"Name": name, "PhysicalSizeX": mpp, "PhysicalSizeY": mpp}
            tiff.write(pixels, photometric="rgb", tile=(256, 256), metadata=metadata)
    return path


def write_planes(path, pixels, *, names=("Red", "Green", "Blue"), bits=8):
    """An OME-TIFF with a grey plane for each colour, in the order of `names`."""
    order = ["rgb".index(name[0].lower()) for name in names] if names else [0, 1, 2]
    planes = np.moveaxis(pixels[..., order], 2, 0)
    if bits > 8:
        planes = np.round(planes * ((2**bits - 1) / 255)).astype(np.uint16)
    metadata = {"axes": "CYX", "PhysicalSizeX": 1, "PhysicalSizeY": 1}
    metadata |= {"Channel": {"Name": list(names)}} if names else {}
    tifffile.imwrite(path, planes, ome=True, photometric="minisblack", metadata=metadata)
    return path


def write_oblong(path, pixels, *, across=1, down=2):
    """A TIFF with so many pixels across and down for each µm of `pixels`."""
    stretched = pixels.repeat(down, axis=0).repeat(across, axis=1)
    resolution = {"resolution": (1e4 * across, 1e4 * down), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, stretched, tile=(256, 256), photometric="rgb", **resolution)
    return path


def write_dicom(
    folder,
    pixels,
    *,
    mpp=1.0,
    factors=(1, 4),
    series=1,
    colours="YBR_FULL_422",
    part="",
    at=(0, 0, 0),
):
    """A DICOM series, one file a level. OpenSlide refuses `colours="YBR_FULL"`.

    `pixels` may be a list of focal planes. A further `part` of the series lies `at` x, y and z.
    Tiles are JPEG, but for YBR_ICT: JPEG 2000 of YCbCr, with no colour transform.
    """
    from pydicom import Dataset, FileMetaDataset, encaps, uid

    def dataset(**values):
        made = Dataset()
        made.update(values)
        return made

    def encode(tile):
        if colours == "YBR_ICT":
            ycbcr = np.asarray(Image.fromarray(tile).convert("YCbCr"))
            return imagecodecs.jpeg2k_encode(ycbcr, codecformat="j2k", mct=False, reversible=True)
        sampling = "444" if colours == "YBR_FULL" else "422"
        return imagecodecs.jpeg8_encode(tile, level=95, subsampling=sampling)

    folder.mkdir(parents=True, exist_ok=True)
    planes = pixels if isinstance(pixels, list) else [pixels]
    origin = {f"{a}OffsetInSlideCoordinateSystem": mm for a, mm in zip("XYZ", at, strict=True)}
    for factor in factors:
        levels = [shrink(plane, factor) for plane in planes]
        frames = [bytes(encode(tile)) for level in levels for *_, tile in _tiles(level, 256)]
        measures = dataset(PixelSpacing=[f"{mpp * factor / 1000:.8f}"] * 2)
        instance = dataset(
            SOPClassUID=uid.VLWholeSlideMicroscopyImageStorage,
            SOPInstanceUID=f"2.25.{series}.{factor}{part}",
            SeriesInstanceUID=f"2.25.{series}",
            ImageType=["ORIGINAL", "PRIMARY", "VOLUME", "RESAMPLED" if factor > 1 else "NONE"],
            DimensionOrganizationType="TILED_FULL",
            TotalPixelMatrixColumns=levels[0].shape[1],
            TotalPixelMatrixRows=levels[0].shape[0],
            TotalPixelMatrixFocalPlanes=len(planes),
            TotalPixelMatrixOriginSequence=[dataset(**origin)],
            Rows=256,
            Columns=256,
            NumberOfFrames=len(frames),
            SamplesPerPixel=3,
            PhotometricInterpretation=colours,
            PlanarConfiguration=0,
            BitsAllocated=8,
            BitsStored=8,
            HighBit=7,
            PixelRepresentation=0,
            SharedFunctionalGroupsSequence=[dataset(PixelMeasuresSequence=[measures])],
            PixelData=encaps.encapsulate(frames),
        )
        instance.file_meta = FileMetaDataset()
        syntax = uid.JPEG2000 if colours == "YBR_ICT" else uid.JPEGBaseline8Bit
        instance.file_meta.TransferSyntaxUID = syntax
        instance.save_as(folder / f"s{series}-{factor}{part}.dcm", enforce_file_format=True)
    return folder


def write_mirax(path, pixels, *, mpp=1.0, corner=(3, 2), skip=()):
    """A MIRAX slide whose scanned area starts `corner` images of 224 px into the glass.

    The images at the (column, row) of `skip` are left unscanned.
    """
    folder = path.with_suffix("")
    folder.mkdir()
    write_picture(path, glass(32, 32), format="JPEG")
    across, down = 16, 12
    data, records = b"", []
    for column, row, tile in _tiles(pixels, 224):
        if (column, row) not in skip:
            image = imagecodecs.png_encode(tile, level=1)
            number = (row + corner[1]) * across + column + corner[0]
            records.append(struct.pack("<4i", number, len(data), len(image), 0))
            data += image
    (folder / "Data0000.dat").write_bytes(data)
    name = b"01.02synthetic"
    # A chain of offsets: the table of levels, the level's empty first page, its page of images.
    chain = len(name) + 8, 0, len(name) + 12, 0, len(name) + 20, len(records), 0
    (folder / "Index.dat").write_bytes(name + struct.pack("<7i", *chain) + b"".join(records))
    settings = f"""[GENERAL] SLIDE_ID=synthetic SLIDE_VERSION=1.9 OBJECTIVE_MAGNIFICATION=20
        IMAGENUMBER_X={across} IMAGENUMBER_Y={down}
        [HIERARCHICAL] INDEXFILE=Index.dat HIER_COUNT=1 HIER_0_NAME=Slide~zoom~level HIER_0_COUNT=1
        HIER_0_VAL_0_SECTION=LEVEL NONHIER_COUNT=1 NONHIER_0_NAME=Scan~data~layer
        NONHIER_0_COUNT=1 NONHIER_0_VAL_0=none
        [DATAFILE] FILE_COUNT=1 FILE_0=Data0000.dat
        [LEVEL] IMAGE_CONCAT_FACTOR=0 OVERLAP_X=0 OVERLAP_Y=0 IMAGE_FORMAT=PNG
        MICROMETER_PER_PIXEL_X={mpp} MICROMETER_PER_PIXEL_Y={mpp} IMAGE_FILL_COLOR_BGR=16777215
        DIGITIZER_WIDTH=224 DIGITIZER_HEIGHT=224"""
    (folder / "Slidedat.ini").write_text("\n".join(settings.split()).replace("~", " "))
    return path


def write_repeated_tiff(path, tile, *, width, height, mpp=0.25, factors=(1, 4, 16, 64)):
    """A pyramid of any size in a few megabytes: every tile points at the same square `tile`."""
    side, encoded = len(tile), bytes(imagecodecs.jpeg8_encode(tile, level=90))
    with tifffile.TiffWriter(path) as tiff:
        for factor in factors:
            rows, columns = height // factor, width // factor
            count = -(-rows // side) * -(-columns // side)
            tiff.write(
                iter([encoded, *[b""] * (count - 1)]),
                shape=(rows, columns, 3),
                dtype=np.uint8,
                tile=(side, side),
                compression="jpeg",
                subfiletype=int(factor > 1),
                resolution=(1e4 / mpp / factor,) * 2,
                resolutionunit="CENTIMETER",
                metadata=None,
            )
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for page in tiff.pages:
            count = len(page.dataoffsets)
            page.tags["TileOffsets"].overwrite(page.dataoffsets[:1] * count)
            page.tags["TileByteCounts"].overwrite((len(encoded),) * count)
    return path


def damage_tile(path, x, y, *, level=0):
    """Zero part of the tile of a TIFF or SVS that holds that level's pixel (x, y)."""
    with tifffile.TiffFile(path) as tiff:
        page = [page for page in tiff.pages if page.is_tiled][level]
        number = y // page.tilelength * page.chunked[1] + x // page.tilewidth
        offset, count = page.dataoffsets[number], page.databytecounts[number]
    with path.open("r+b") as file:
        file.seek(offset + count // 2)
        file.write(bytes(count - count // 2))
    return path


def claim_size(path, width, height):
    """Make the header of a TIFF or of an OME-Zarr 0.4 claim another size."""
    if path.is_dir():
        header = path / "z" / ".zarray"
        shape = {"shape": [1, 3, 1, height, width]}
        header.write_text(json.dumps(json.loads(header.read_text()) | shape))
        return path
    with tifffile.TiffFile(path, mode="r+") as tiff:
        tiff.pages.first.tags["ImageWidth"].overwrite(width, dtype=4)
        tiff.pages.first.tags["ImageLength"].overwrite(height, dtype=4)
    return path


@contextmanager
def serve(folder, failing=()):
    """Yield the URL of `folder` on a loopback server. Paths that end in `failing` get a 500."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path.endswith(tuple(failing)):
                self.send_error(500)
            else:
                super().do_GET()

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
