"""Environments written in JAX. Importing this package keeps JAX on the CPU.

JAX only traces them for TensorFlow, and steps single ones for evaluation.
"""

import os

import jax

if not os.environ.get("JAX_PLATFORMS"):
    jax.config.update("jax_platforms", "cpu")
