"""The cache of compiled code can make a run slower, but never make it fail."""

import ast
import errno
import os

import numba
import pytest

from whatmatters.kernels import jit


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives a kernel as a new process would find it, with its cache under `tmp_path`."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def start():
        def double(x):
            return 2 * x

        return jit.kernel(double)

    return start


def is_cached(kernel, x=2):
    assert kernel(x) == 2 * x
    return not kernel.stats.cache_misses


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc", "*.nb?"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: bytes(len(data)),
        lambda data: data[:40] + bytes(20) + data[60:],
        lambda data: data[: len(data) // 8].ljust(len(data) // 2, b"\0") + data[len(data) // 2 :],
    ],
    ids=["empty", "cut short", "zeros", "small hole", "large hole"],
)
def test_a_damaged_cache_heals(start, tmp_path, files, damage):
    assert not is_cached(start())
    for file in tmp_path.rglob(files):
        file.write_bytes(damage(file.read_bytes()))
    assert not is_cached(start())
    assert is_cached(start())


def test_code_for_other_arguments_is_not_used(start, tmp_path):
    assert (start()(2), start()(0.25)) == (4, 0.5)
    for_integers, for_floats = sorted(tmp_path.rglob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    assert not is_cached(start(), 0.25)
    assert is_cached(start(), 0.25)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS, errno.EACCES])
def test_a_folder_that_takes_no_more_is_passed_by(start, monkeypatch, code):
    def refuse(*paths):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", refuse)
        assert not is_cached(start())
        assert not is_cached(start())
    assert not is_cached(start())
    assert is_cached(start())


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
def test_files_that_can_be_neither_read_nor_replaced_are_passed_by(start, tmp_path, files):
    start()(2)
    (file,) = tmp_path.rglob(files)
    file.unlink()
    file.mkdir()  # this stops even root
    assert not is_cached(start())


def test_only_our_own_compilations_are_announced(start, monkeypatch):
    said = []
    monkeypatch.setattr(jit, "_announce", lambda: said.append(True))
    names = {}
    exec("def double(x): return 2 * x", names)  # it has no module
    assert numba.njit(names["double"])(2) == 4
    assert not said
    assert start()(2) == start()(2) == 4
    assert len(said) == 1


def test_a_change_in_an_imported_module_outdates_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(jit, "_FOLDER", tmp_path)
    (tmp_path / "simd").mkdir()
    (tmp_path / "sweep.py").write_text("from whatmatters.kernels.simd import (\n    lanes,\n)")
    editions = set()
    for text in "TILE = 32", "TILE = 16":
        (tmp_path / "simd" / "lanes.py").write_text(text)
        editions.add(jit._edition.__wrapped__(tmp_path / "sweep.py"))
    assert len(editions) == 2


def test_a_kernels_cache_depends_on_every_kernel_module_that_it_imports():
    for module in jit._FOLDER.rglob("*.py"):
        for node in ast.walk(ast.parse(module.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name in node.names:
                    dotted = f"{getattr(node, 'module', '')}.{name.name}".strip(".")
                    path = jit._FOLDER.parents[1].joinpath(*dotted.split("."))
                    files = {path.with_suffix(".py"), path.parent.with_suffix(".py")}
                    if dotted.startswith("whatmatters.kernels"):
                        assert files & jit._sources(module), f"{module.name} imports {dotted}"


def test_a_kernels_cache_does_not_depend_on_the_other_kernels():
    names = {source.name for source in jit._sources(jit._FOLDER / "tally.py")}
    assert names == {"tally.py", "deferred.py", "jit.py"}
