import os

import numpy as np

from napari_confgrade.bags import cache as caching
from napari_confgrade.bags.bag import Bag
from napari_confgrade.bags.cache import load_bag, prune_cache, save_bag
from napari_confgrade.slides.tiling import Tiles

VECTORS = np.random.default_rng(0).random((90, 64)).astype(np.float16)
TILES = Tiles(np.arange(180.0).reshape(90, 2), 448.9, np.ones((90, 8, 8), bool))
BAG = Bag(VECTORS, TILES, blurred=2, excluded_mm2=0.5)


def contents(bag):
    arrays = bag.vectors.tolist(), bag.tiles.xy.tolist()
    return *arrays, bag.tiles.size, bag.blurred, bag.excluded_mm2


def test_a_damaged_entry_is_a_miss_and_never_other_numbers(cache):
    save_bag("a", BAG)
    assert contents(load_bag("a")) == contents(BAG)
    path = cache / "vectors" / "a.npz"
    whole = path.read_bytes()
    damaged = [b"", whole[:-30], whole.replace(b"(90, 64)", b"(10, 64)")]
    for place in [*range(0, 200, 3), 5000, *range(len(whole) - 320, len(whole), 3)]:
        damaged.append(whole[:place] + bytes([whole[place] ^ 8]) + whole[place + 1 :])
    for content in damaged:
        path.write_bytes(content)
        assert (bag := load_bag("a")) is None or contents(bag) == contents(BAG)


def test_pruning_drops_the_least_recently_used(cache):
    for age, key in enumerate("abc"):
        save_bag(key, BAG)
        os.utime(cache / "vectors" / f"{key}.npz", (age, age))
    load_bag("a")
    prune_cache(2 * (cache / "vectors" / "a.npz").stat().st_size)
    assert [key for key in "abc" if load_bag(key)] == ["a", "c"]


def test_saving_keeps_the_cache_within_its_limit_and_seldom_looks_through_it(cache, monkeypatch):
    scans = []
    save_bag("first", BAG)
    size = (cache / "vectors" / "first.npz").stat().st_size
    with (cache / "vectors" / "old.npz").open("wb") as old:
        old.truncate(980 * size)
    os.utime(old.name, (0, 0))
    monkeypatch.setattr(caching, "_allowance", {})
    monkeypatch.setattr(caching, "MAX_CACHE_BYTES", 1000 * size)
    monkeypatch.setattr(caching, "prune_cache", lambda limit: scans.append(prune_cache(limit)))
    for key in range(30):
        save_bag(str(key), BAG)
        assert sum(path.stat().st_size for path in (cache / "vectors").iterdir()) <= 1000 * size
    assert len(scans) == 3 and load_bag("first") and not (cache / "vectors" / "old.npz").exists()


def test_a_partial_bag_gives_way_to_the_whole_one_and_never_replaces_it(cache):
    tiles = Tiles(np.zeros((2, 2)), 8.0, np.ones((2, 64), bool))
    whole = Bag(np.ones((2, 3), np.float32), tiles)
    part = Bag(0 * whole.vectors, tiles, screened=np.array([False, True]))
    save_bag("key", part)
    assert load_bag("key").screened.tolist() == [False, True]
    save_bag("key", whole)
    assert len(list((cache / "vectors").iterdir())) == 1
    save_bag("key", part)
    assert load_bag("key").screened is None
