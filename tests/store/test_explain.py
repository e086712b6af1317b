"""What a miss says about itself."""

import shutil

import pytest
from support.stores import as_version, entry, file_of, flipped, store

from spmdcache.keys import changed_parts
from spmdcache.store.bundle import write_bundle
from spmdcache.store.folder import Folder


def reason(opened, wanted):
    assert opened.load(wanted.key) is None
    return opened.explain_miss(wanted.function, wanted.parts)


def told_from(nearest, wanted):
    changes = changed_parts(nearest.parts, wanted.parts)
    return "the nearest stored entry differs in " + "; ".join(changes)


def test_another_argument_is_named_with_both_values(tmp_path):
    opened = store(tmp_path, entry(1), entry(2, function="other"))
    assert reason(opened, entry(2)) == "the nearest stored entry differs in argument n: 1 -> 2"


def test_other_functions_entries_explain_nothing(tmp_path):
    opened = store(tmp_path, entry(1, function="other"))
    assert reason(opened, entry(1)) == "nothing is stored for kernel"


def test_after_an_upgrade_the_cause_is_the_package_and_not_a_fresher_calls_argument(tmp_path):
    old, fresh = entry(2, package_ffcx="0.10"), entry(1, package_ffcx="0.11")
    wanted = entry(2, package_ffcx="0.11")
    assert reason(store(tmp_path, old, fresh), wanted) == told_from(old, wanted)


@pytest.mark.parametrize(
    "wanted",
    [entry(3, argument_cell="tet", code="new"), entry(3, argument_cell="hex", code="old")],
    ids=["code", "one of two arguments"],
)
def test_the_nearest_of_many_is_found_by_opening_a_few(tmp_path, monkeypatch, wanted):
    entries = [entry(n, argument_cell="tet", code="old") for n in range(1000)]
    opened, reads, read = store(tmp_path, *entries), [], Folder.read
    monkeypatch.setattr(Folder, "read", lambda *a, **k: reads.append(a) or read(*a, **k))
    assert reason(opened, wanted) == told_from(entries[3], wanted)
    assert len(reads) < 20


def test_a_bundle_explains_a_miss(tmp_path):
    write_bundle(str(tmp_path / "warm"), [entry(1)])
    opened = store(tmp_path / "cache", layers=[tmp_path / "warm"])
    assert reason(opened, entry(2)) == told_from(entry(1), entry(2))


def test_a_lost_index_is_rebuilt_well_enough_to_explain(tmp_path):
    opened = store(tmp_path, entry(1))
    (tmp_path / "entries/index-1").unlink()
    opened.save(entry(1, function="other"))
    assert reason(opened, entry(2)) == told_from(entry(1), entry(2))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "it is empty"),
        (lambda data: flipped(data, -1), "its checksum is wrong"),
        (lambda data: as_version(data, 7), "it has format 7, which needs a newer spmdcache"),
    ],
)
def test_an_unusable_entry_is_the_cause_and_not_its_neighbour(tmp_path, damage, cause):
    opened, file = store(tmp_path, entry(1), entry(2)), file_of(tmp_path, entry(1))
    file.write_bytes(damage(file.read_bytes()))
    assert reason(opened, entry(1)) == f"its stored entry is unusable, as {cause}"


def test_a_cache_that_cannot_be_read_is_part_of_the_reason(tmp_path):
    store(tmp_path / "cache", entry(1))
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert "(SPMD_CACHE_DIR): Not a directory" in reason(store(tmp_path / "cache"), entry(1))
