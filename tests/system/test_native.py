import shutil
import sys

import pytest

from rlapp.system.native import BuildError, load_library

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="There is no C++ compiler.")


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A C++ file, and a compiler that counts its uses."""
    compiler = tmp_path / "compiler"
    compiler.write_text(f'#!/bin/sh\necho >> "{tmp_path}/builds"\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("RLAPP_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "answer.cc").write_text('extern "C" int answer() { return 42; }')
    return tmp_path / "answer.cc"


def answer_and_builds(source):
    return load_library(source, sys.prefix).answer(), source.with_name("builds").stat().st_size


def test_it_is_built_once_for_each_version_of_the_source(source):
    assert answer_and_builds(source) == answer_and_builds(source) == (42, 1)
    source.write_text(source.read_text().replace("42", "43"))
    assert answer_and_builds(source) == (43, 2)


@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_library_is_built_again(source, kept):
    answer_and_builds(source)
    (library,) = source.parent.glob("cache/kernels/*")
    content = library.read_bytes()
    library.unlink()  # This process has the file itself mapped.
    library.write_bytes(content[: int(kept * len(content))])
    assert answer_and_builds(source) == answer_and_builds(source) == (42, 2)


@pytest.mark.parametrize("cache", ["off", "answer.cc/cache"])
def test_it_needs_no_cache(source, monkeypatch, cache):
    monkeypatch.chdir(source.parent)
    monkeypatch.setenv("RLAPP_CACHE_DIR", cache)
    assert answer_and_builds(source) == (42, 1)


def test_a_failure_names_its_cause(source, monkeypatch):
    source.write_text("#error Not today")
    with pytest.raises(BuildError, match=r"compiler failed .*Not today"):
        load_library(source, sys.prefix)
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", str(source.parent))
    with pytest.raises(BuildError, match=r"there is no C\+\+ compiler"):
        load_library(source, sys.prefix)
