"""An approved change alters only the content, or is refused."""

import errno
import os
import struct
import subprocess

import pytest
from test_effect_parts import file, replace  # noqa: F401

from amq.layers.effect import executor, macos, metadata

# ruff: noqa: F811
pytestmark = pytest.mark.skipif(not hasattr(os, "setxattr"), reason="Linux's attributes")


def attributes(path):
    return {name: os.getxattr(path, name) for name in os.listxattr(path) if name.startswith("user.")}


def test_extended_attributes_are_kept(file):
    wanted = {"user.tag": b"red", "user.empty": b"", "user.é": b"\0\xff"}
    for name, value in wanted.items():
        os.setxattr(file, name, value)
    file.chmod(0o440)
    assert replace(file)["outcome"] == "replacement_verified"
    assert (file.read_bytes(), attributes(file), file.stat().st_mode & 0o777) == (b"new", wanted, 0o440)


def test_flags_are_kept(file):
    def flags():
        return subprocess.run(["lsattr", file], capture_output=True, check=True).stdout

    subprocess.run(["chattr", "+dA", file], check=True)
    before = flags()
    assert (replace(file)["outcome"], flags()) == ("replacement_verified", before)


def test_a_file_whose_attribute_cannot_be_set_again_is_untouched(file, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EPERM, "no")

    os.setxattr(file, "user.tag", b"red")
    for fake in (refuse, lambda *_: None):
        monkeypatch.setattr(metadata, "setxattr", fake)
        assert replace(file)["outcome"] == "not_attempted"
        assert (file.read_bytes(), attributes(file), os.listdir(file.parent)) == (
            b"old",
            {"user.tag": b"red"},
            [file.name],
        )


def test_a_write_just_before_the_rename_is_kept_in_the_backup(file, monkeypatch):
    swap = executor._Replacement.swap
    monkeypatch.setattr(executor._Replacement, "swap", lambda job: (file.write_bytes(b"theirs"), swap(job)))
    assert replace(file)["outcome"] == "replacement_may_have_occurred"
    assert [path.read_bytes() for path in file.parent.glob(".amq-bak-*")] == [b"theirs"]


def test_new_content_gets_no_capabilities():
    plain = metadata.Metadata(0, 0, 0o755, 0, {"user.tag": b""})
    privileged = plain._replace(attributes={"security.capability": struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)})
    assert (plain.is_special(), privileged.is_special()) == (False, True)


def test_the_calls_for_macos_work_on_linux_too(file):
    """Its functions have the same names and first arguments, and Linux's pass over the zeros that follow."""
    with open(file) as opened:
        macos.setxattr(fd := opened.fileno(), "user.tag", b"\0red")
        assert "user.tag" in macos.listxattr(fd)
        assert macos.getxattr(fd, "user.tag") == os.getxattr(fd, "user.tag") == b"\0red"
        macos.removexattr(fd, "user.tag")
        with pytest.raises(OSError) as failure:
            macos.getxattr(fd, "user.tag")
    assert failure.value.errno == errno.ENODATA
