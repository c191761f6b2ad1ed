"""Puts rlapp's own normalisers in place of Gymnasium's wrappers, in the config of a new run."""

import logging

from rlapp.configs.schema import Config

logger = logging.getLogger(__name__)

# Wrappers that work the same whatever the scale of the observations and rewards beneath them.
_INDIFFERENT = {
    *("NormalizeObservation", "NormalizeReward", "TimeLimit", "RecordEpisodeStatistics"),
    *("ClipAction", "RescaleAction", "DiscretizeAction", "StickyAction", "RepeatAction"),
    *("FlattenObservation", "FrameStackObservation", "ReshapeObservation", "TimeAwareObservation"),
    *("FireOnReset", "TerminalOnLifeLoss"),
}
_SETTINGS = {"NormalizeObservation": "observations", "NormalizeReward": "rewards"}


def with_own_normalizers(config: Config) -> Config:
    """A wrapper stays where a later one may rely on it, or the first weights do."""
    for name, setting in _SETTINGS.items():
        names = [wrapper.name for wrapper in config.wrappers]
        if name not in names or (config.init_from and setting == "observations"):
            continue
        later = set(names[names.index(name) :]) - _INDIFFERENT
        if any(":" in x or x.endswith("Reward") == (setting == "rewards") for x in later):
            continue
        kept = tuple(wrapper for wrapper in config.wrappers if wrapper.name != name)
        normalize = config.normalize.model_copy(update={setting: True})
        config = config.model_copy(update={"wrappers": kept, "normalize": normalize})
        logger.info(
            "normalize.%s takes the place of the wrapper %s, as a checkpoint keeps its statistics."
            + " Give the policy raw observations." * (setting == "observations"),
            *(setting, name),
        )
    return config
