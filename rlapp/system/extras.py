"""Says how to install an optional package."""

_JAX = ("jax", "jax flax pgx")
# By the name of a module: the extra that brings it, and that extra's packages.
_EXTRAS = {
    "jax": _JAX,
    "flax": _JAX,
    "pgx": _JAX,
    "pettingzoo": ("pettingzoo", "pettingzoo"),
}


def needs_extra(name: str, extra: str, packages: str) -> str:
    return (
        f"`{name}` needs the {extra} extra. Run `pip install {packages}`, "
        f'or `pip install ".[{extra}]"` in your clone of rlapp.'
    )


def missing_extra(name: str, error: BaseException) -> str | None:
    """The mend, if `error` is the lack of a package that some kind of environment needs."""
    module = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    if module == "gymnax":  # It asks for an older Gymnasium, and yet runs on the newer.
        return f"`{name}` needs the jax extra, and then `pip install --no-deps gymnax`."
    return needs_extra(name, *_EXTRAS[module]) if module in _EXTRAS else None
