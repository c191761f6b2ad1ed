"""Registers the games of the `minatar` package (GPL-3.0), which must be installed separately."""

import minatar.gym

minatar.gym.register_envs()
