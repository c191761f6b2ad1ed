"""Whole runs with the native kernel, and without it."""

import shutil

import numpy as np
import pytest

from rlapp.runs.storage.lookup import find_checkpoint


@pytest.mark.skipif(not shutil.which("c++"), reason="it needs a compiler")
def test_the_kernel_learns_what_xla_does(train):
    def weights(name, **settings):
        result = train(name=name, steps=192, xla="auto", eval__episodes=0, **settings)
        return find_checkpoint(result.run_dir, last=True).weights()

    native, plain = weights("native"), weights("plain", native_kernels=False)
    assert any((native[name] != plain[name]).any() for name in native)  # They round differently.
    for name in native:
        np.testing.assert_allclose(native[name], plain[name], rtol=1e-3, atol=1e-5)
