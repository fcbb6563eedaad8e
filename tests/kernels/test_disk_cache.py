"""CPU kernels are kept on disk. Whatever is wrong with that cache only costs a compile."""

import ctypes
import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import run_python
from trollfn_kernels.llvm.codegen.functions import Function
from trollfn_kernels.llvm.runtime import disk_cache, machine


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TROLLFN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(caplog):
    """Returns a function that runs a kernel which stores `number`, and tells whether it had to be compiled."""

    def run(number=7, target=None):
        function, result = Function(1, 8), ctypes.c_int64()
        function.store(function.arguments[0], function.constant(number))
        caplog.clear()
        with caplog.at_level(logging.INFO, "trollfn"):
            code = machine.compiled(target or machine.host(), [function])
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.addresses[0])(ctypes.addressof(result))
        assert result.value == number
        return "Compiled a CPU kernel" in caplog.text

    return run


@pytest.mark.slow
def test_a_second_process_compiles_nothing_and_gets_the_same_results(folder, compiled_cpu, monkeypatch):
    code = """
import logging, sys, torch, trollfn
logging.basicConfig(stream=sys.stdout, level=logging.INFO)
x = torch.arange(40.0).sin().requires_grad_()
merged = trollfn.chan_merge(trollfn.Moments.of(x.detach()[1:]), trollfn.Moments.of(x.detach()[:-1]))
y = trollfn.rolling_mean(x, 5, min_periods=2)[1:] + merged.m2
print(y.tolist(), torch.autograd.grad(y.sum(), x)[0].tolist())
"""
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    *compiled, results = run_python("-c", code).splitlines()
    assert any("Compiled a CPU kernel" in line for line in compiled)
    monkeypatch.setenv("PYTHONHASHSEED", "2")
    assert run_python("-c", code).splitlines() == [results]


def test_the_key_holds_the_code_the_processor_and_the_compiler(folder, compiles, monkeypatch):
    assert [compiles(), compiles(), compiles(8)] == [True, False, True]
    assert compiles(target=machine.host()._replace(processor="generic"))
    assert compiles(target=machine.host()._replace(features=""))
    monkeypatch.setattr(machine, "_COMPILER", "another")
    assert compiles()


DAMAGES = {
    "empty": lambda own, other: b"",
    "cut short": lambda own, other: own[:-9],
    "one bit": lambda own, other: own[:100] + bytes([own[100] ^ 1]) + own[101:],
    "another kernel": lambda own, other: other,
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_entry_is_replaced(damage, folder, compiles):
    compiles()
    (own,) = folder.iterdir()
    compiles(8)
    (other,) = set(folder.iterdir()) - {own}
    own.write_bytes(DAMAGES[damage](own.read_bytes(), other.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


@pytest.mark.skipif(sys.platform == "win32", reason="needs owners")
def test_the_entry_of_another_user_is_not_run(folder, compiles, monkeypatch):
    compiles()
    (entry,) = folder.iterdir()
    if os.geteuid() == 0:
        os.chown(entry, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: entry.stat().st_uid + 1)
    assert compiles()


def test_a_cache_that_cannot_be_written(folder, compiles):
    folder.write_text("a file is in the way")
    assert [compiles(), compiles()] == [True, True]


def test_a_failed_write_leaves_nothing_behind(folder, compiles):
    compiles()
    (entry,) = folder.iterdir()
    entry.unlink()
    entry.mkdir()
    assert compiles()
    assert list(folder.iterdir()) == [entry]


def test_the_least_recently_used_entries_go_and_no_other_file(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 3500)
    folder.mkdir()
    keys, notes = [disk_cache.key_of(index) for index in range(4)], folder / "notes.kernel"
    abandoned = folder / f"{keys[0]}.{'0' * 32}.partial"
    for each in (notes, abandoned):
        each.write_bytes(bytes(3000))
        os.utime(each, (0, 0))
    for age, key in enumerate(keys[:3]):
        disk_cache.write(key, bytes(1000))
        os.utime(folder / f"{key}.kernel", (1 + age, 1 + age))
    disk_cache.read(keys[0])
    disk_cache.write(keys[3], bytes(1000))
    assert set(folder.iterdir()) == {notes, *(folder / f"{keys[index]}.kernel" for index in (0, 2, 3))}


@pytest.mark.skipif(sys.platform == "win32", reason="an open file cannot be replaced there")
def test_a_reader_never_meets_half_an_entry(folder):
    key, code = disk_cache.key_of(), os.urandom(2**18)

    def write_and_read(_):
        disk_cache.write(key, code)
        return disk_cache.read(key) == code

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_read, range(100)))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other folders")
def test_the_default_folder_is_the_users_own(tmp_path, compiles, monkeypatch):
    monkeypatch.delenv("TROLLFN_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    compiles()
    assert len(list((tmp_path / "trollfn").iterdir())) == 1
    assert (tmp_path / "trollfn").stat().st_mode & 0o077 == 0
