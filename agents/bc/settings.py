"""The settings of behaviour cloning."""

from rlapp.parts import OfflineSettings


class BCSettings(OfflineSettings):
    title = "BC"
    masks = True
