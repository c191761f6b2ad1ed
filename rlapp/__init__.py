"""Reinforcement learning at compiled speed, on any Gymnasium environment.

The names in `__all__` are the public interface, and `rlapp.parts` is for writing agents. Every
other module of the package is internal.
"""

from typing import Any

import lazy_loader

from rlapp.version import __version__ as __version__

# `__init__.pyi` lists the names. Each is imported on first use, so that commands start quickly.
_import, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> Any:
    if name in ("CompiledEnv", "Step", "Symmetry"):
        from rlapp.system.tf_import import import_tensorflow

        import_tensorflow()
    return _import(name)
