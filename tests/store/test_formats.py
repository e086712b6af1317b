"""Bytes that releases have written. Never edit these: add the next version beside them."""

import struct
import zlib

from support.stores import store

from spmdcache.keys import Part
from spmdcache.store import Entry
from spmdcache.store.bundle import write_bundle

KEY = "3fa91c00112233445566778899aabbe2"
PARTS = {"argument degree": Part("d1", "2"), "package ffcx": Part("d2", "0.11 é")}
ENTRY = Entry(KEY, "wave.form", PARTS, b"\x80\x05K\x07.")

ENTRY_1 = (
    b"SPMDNTRY\x01\x00\xfe\xff"
    + bytes.fromhex("44e14a28")
    + bytes.fromhex(KEY + "36000000" + "0500000000000000")
    + b"wave.form\0argument degree\0d1\0002\0package ffcx\0d2\0000.11 \xc3\xa9"
    + b"\x80\x05K\x07."
)
SUMMARY_1 = bytes.fromhex("59d236b4313600000000000000000000000000003182f1e7")
INDEX_1 = bytes.fromhex(KEY) + SUMMARY_1 + struct.pack("<Q", 103 + 48)
TABLE_1 = bytes.fromhex(KEY) + SUMMARY_1 + struct.pack("<Q", 103)
BUNDLE_1 = (
    b"SPMDBNDL\x01\x00\xfe\xff"
    + ENTRY_1
    + TABLE_1
    + struct.pack("<QI", 1, zlib.crc32(TABLE_1))
    + b"SPMDBNDL"
)
OTHER_DEGREE = PARTS | {"argument degree": Part("d3", "3")}


def test_a_folder_of_version_1_is_read(tmp_path):
    (tmp_path / "entries/3").mkdir(parents=True)
    (tmp_path / f"entries/3/{KEY}.spmd").write_bytes(ENTRY_1)
    (tmp_path / "entries/index-1").write_bytes(INDEX_1)
    assert store(tmp_path).load(KEY) == ENTRY
    assert "argument degree: 2 -> 3" in store(tmp_path).explain_miss("wave.form", OTHER_DEGREE)


def test_a_bundle_of_version_1_is_read(tmp_path):
    (tmp_path / "warm").write_bytes(BUNDLE_1)
    opened = store(tmp_path / "cache", layers=[tmp_path / "warm"])
    assert opened.load(KEY) == ENTRY
    assert "argument degree: 2 -> 3" in opened.explain_miss("wave.form", OTHER_DEGREE)


def test_what_is_written_is_version_1(tmp_path):
    store(tmp_path, ENTRY)
    write_bundle(str(tmp_path / "warm"), [ENTRY])
    assert (tmp_path / f"entries/3/{KEY}.spmd").read_bytes() == ENTRY_1
    assert (tmp_path / "entries/index-1").read_bytes() == INDEX_1
    assert (tmp_path / "warm").read_bytes() == BUNDLE_1
