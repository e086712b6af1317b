"""Read-only folders and bundles beneath the cache."""

import pytest
from support.stores import as_version, contents, entry, flipped, store

from spmdcache.store.bundle import write_bundle


def bundle(path, *entries):
    write_bundle(str(path), sorted(entries, key=lambda each: each.key))
    return path


def folder(path, *entries):
    store(path, *entries)
    return path


@pytest.mark.parametrize("make", [folder, bundle])
def test_a_layer_is_read_in_place_and_never_changed(tmp_path, make):
    entries = [entry(n) for n in range(40)] + [entry(40, bytes(200_000))]
    layer = make(tmp_path / "layer", *entries)
    before = {file: (data, file.stat().st_mtime_ns) for file, data in contents(tmp_path).items()}
    opened = store(tmp_path / "cache", layers=[layer])
    assert [opened.load(each.key) for each in entries] == entries
    assert [opened.load(key) for key in ("0" * 32, entry(99).key, "f" * 32)] == [None] * 3
    assert opened.discard(entry(1).key) is False
    after = {file: (data, file.stat().st_mtime_ns) for file, data in contents(tmp_path).items()}
    assert after == before


def test_the_cache_comes_first_and_then_the_layers_in_order(tmp_path):
    first = bundle(tmp_path / "first", entry(1, b"first"), entry(2, b"first"))
    second = folder(tmp_path / "second", *(entry(n, b"second") for n in (1, 2, 3)))
    opened = store(tmp_path / "cache", entry(1, b"cache"), layers=[first, second])
    assert [opened.load(entry(n).key).payload for n in (1, 2, 3)] == [b"cache", b"first", b"second"]


def test_an_empty_bundle_is_a_layer_without_entries(tmp_path, caplog):
    opened = store(tmp_path / "cache", layers=[bundle(tmp_path / "empty")])
    assert (opened.load(entry(1).key), caplog.messages) == (None, [])


def test_no_damage_to_a_bundle_gives_a_wrong_entry_or_hides_the_next_layer(tmp_path, caplog):
    good = bundle(tmp_path / "good", entry(1), entry(2))
    data, bad = good.read_bytes(), tmp_path / "bad"
    positions = range(len(data))
    for damaged in [data[:end] for end in positions] + [flipped(data, at) for at in positions]:
        bad.write_bytes(damaged)
        caplog.clear()
        opened = store(tmp_path / "cache", layers=[bad, good])
        assert [opened.load(entry(n).key) for n in (1, 2)] == [entry(1), entry(2)]
        assert len(caplog.messages) == 1


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: (path.unlink(), path.mkdir()), "holds no spmdcache entries"),
        (lambda path: path.write_text("some text"), "not an spmdcache bundle"),
        (lambda path: path.write_bytes(as_version(path.read_bytes(), 2)), "newer spmdcache"),
        (lambda path: path.chmod(0o666), "anyone may write"),
    ],
)
def test_an_unusable_layer_is_named_in_a_warning_and_in_the_miss(tmp_path, caplog, spoil, reason):
    layer = bundle(tmp_path / "warm.spmd", entry(1))
    spoil(layer)
    opened = store(tmp_path / "cache", layers=[layer])
    assert opened.load(entry(1).key) is None
    (warning,) = caplog.messages
    for text in warning, opened.explain_miss("kernel", entry(1).parts):
        assert str(layer) in text and reason in text


def test_a_bundle_replaced_in_use_never_gives_another_keys_result(tmp_path):
    layer = bundle(tmp_path / "layer", entry(1))
    opened = store(tmp_path / "cache", layers=[layer])
    bundle(layer, entry(2))
    assert opened.load(entry(1).key) is None
