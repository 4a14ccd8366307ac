"""Input past a limit is refused, in a process with little memory and time."""

import os
import struct
import subprocess
import sys
import zipfile
import zlib

import pytest
from helpers import ROW, voc_xml, write, write_image

from frcnn.datasets.discovery import load_dataset
from frcnn.datasets.formats.parsing import MOST_BYTES

LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
ENTITIES = f'<!DOCTYPE annotation [<!ENTITY e0 "ha">{LAUGHS}]>' + voc_xml([("&e12;", 1, 1, 9, 9)])
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)) + "nc: *a60"


def refusal(data):
    capped = ["sh", "-c", 'ulimit -d 1048576; ulimit -t 20; exec "$@"', "sh"]  # kB and seconds
    command = [*capped, sys.executable, "-m", "frcnn", "check", data]
    one_thread = {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | one_thread)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", ENTITIES, "XML entities"),
        ("a.xml", ENTITIES.encode("utf-16"), "XML entities"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY x SYSTEM "a.jpg">]><a>&x;</a>', "XML entities"),
        ("a.xml", "<a>" * 500_000 + "</a>" * 500_000, "a.xml"),
        ("x.json", "[" * 1_000_000, "x.json"),
        ("data.yaml", ALIASES, "aliases"),
        ("data.yaml", "nc: &a [*a]", "aliases"),
        ("data.yaml", "names: " + "[" * 1_000_000, "nested"),
    ],
    ids=range(8),
)
def test_a_file_that_would_expand_or_nest_without_end(tmp_path, name, content, message):
    write_image(tmp_path / "a.jpg")
    write(tmp_path / name, content)
    assert message in refusal(tmp_path)


@pytest.mark.parametrize(
    ("name", "kind"),
    [("a.txt", "text"), ("x.csv", "text"), ("a.xml", "XML"), ("x.json", "JSON"), ("data.yaml", "YAML")],
)
def test_a_label_file_too_large(tmp_path, name, kind):
    write_image(tmp_path / "a.jpg")
    os.truncate(write(tmp_path / name, ""), MOST_BYTES[kind] + 1)  # sparse
    try:
        assert f"the limit for {kind} files" in refusal(tmp_path)
    finally:
        (tmp_path / name).unlink()


def test_a_pipe_is_not_waited_for(tmp_path):
    write_image(tmp_path / "a.jpg")
    os.mkfifo(tmp_path / "x.json")
    assert "not a regular file" in refusal(tmp_path)


def test_an_image_of_too_many_pixels(tmp_path):
    png = bytearray(write_image(tmp_path / "a.png").read_bytes())
    png[16:24] = struct.pack(">II", 25_000, 20_001)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    write(write(tmp_path / "a.png", bytes(png)).with_suffix(".txt"), ROW)
    assert "over 500,000,000 pixels" in refusal(tmp_path)


@pytest.mark.parametrize("name", ["../a.txt", "set/../../a.txt", "..\\a.txt", "C:\\a.txt"])
def test_a_zip_member_outside_its_folder(tmp_path, name):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr(name, ROW)
    assert "outside its folder" in refusal(tmp_path / "x.zip")


@pytest.mark.parametrize(
    ("method", "message"), [(zipfile.ZIP_DEFLATED, "expands"), (zipfile.ZIP_BZIP2, "BZip2")]
)
def test_a_zip_that_expands_hugely(tmp_path, method, message):
    with zipfile.ZipFile(tmp_path / "x.zip", "w", method) as archive:
        archive.writestr("a.txt", bytes(10**6))
        archive.getinfo("a.txt").file_size *= 2000
    assert message in refusal(tmp_path / "x.zip")


def test_what_users_bring_is_within_the_limits(tmp_path):
    names = ", ".join(f"class number {n}" for n in range(22_000))
    with zipfile.ZipFile(tmp_path / "x.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("/", "")  # as Dropbox writes it
        archive.writestr("data.yaml", f"train: &here .\nval: *here\nnames: [{names}]")
        archive.writestr("a..b.txt", ROW)
        archive.writestr("a..b.jpg", write_image(tmp_path / "a.jpg").read_bytes())
        archive.writestr("blank.raw", bytes(20_000_000))
    assert len(load_dataset(tmp_path / "x.zip").classes) == 22_000
