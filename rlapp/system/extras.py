"""Says how to install an optional package."""

import traceback

_PACKAGES = {
    "atari": '"gymnasium[atari]" opencv-python-headless',
    "box2d": '"gymnasium[box2d]"',
    "jax": "jax flax pgx",
    "minari": '"minari[hdf5]" pyarrow',
    "mlflow": "mlflow-skinny sqlalchemy alembic",
    "mujoco": '"gymnasium[mujoco]"',
    "pettingzoo": '"pettingzoo>=1.27"',
    "tune": "optuna",
    "wandb": "wandb",
}
_EXTRA_OF_MODULE = {"jax": "jax", "flax": "jax", "pgx": "jax", "pettingzoo": "pettingzoo"}


def needs_extra(name: str, extra: str, packages: str | None = None) -> str:
    return (
        f"`{name}` needs the {extra} extra. Run `pip install {packages or _PACKAGES[extra]}`, "
        f'or `pip install ".[{extra}]"` in your clone of rlapp.'
    )


def missing_extra(name: str, error: BaseException) -> str | None:
    """The mend, if `error` is the lack of a package that some kind of environment needs."""
    module = (error.name or "").partition(".")[0] if isinstance(error, ModuleNotFoundError) else ""
    if module == "gymnax" or (module == "seaborn" and _was_raised_in("gymnax", error)):
        # It asks for an older Gymnasium, and yet runs on the newer.
        return (
            f"`{name}` needs the jax extra and gymnax. Run `pip install {_PACKAGES['jax']} "
            "seaborn`, and then `pip install --no-deps gymnax`."
        )
    return needs_extra(name, _EXTRA_OF_MODULE[module]) if module in _EXTRA_OF_MODULE else None


def _was_raised_in(package: str, error: BaseException) -> bool:
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)
    )
    return any(module.partition(".")[0] == package for module in modules)
