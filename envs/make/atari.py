"""Quick resets for Atari games, and the usual options for training on them."""

from typing import Any

import gymnasium as gym

from rlapp.envs.adapters.rows import LIFE_LOST


def skip_rom_reloads(env: gym.Env) -> None:
    """A seeded reset loads the ROM again, at 25 times the cost of the rest of a reset.

    Putting back the state that loading left does the same, but cannot seed the emulator's sticky
    actions. So those are drawn here, from the generator that the reset does seed.
    """
    game: Any = env.unwrapped
    if type(game).__module__ != "ale_py.env" or type(game).__name__ != "AtariEnv":
        return
    if stickiness := game.ale.getFloat("repeat_action_probability"):
        game.ale.setFloat("repeat_action_probability", 0.0)
        game.load_game()
    emulator = game.ale
    loaded = emulator.cloneState(include_rng=True)
    sticky = game.ale = _StickyEmulator(game, stickiness) if stickiness else emulator

    def load_game() -> None:
        emulator.restoreState(loaded)
        if stickiness:
            sticky.forget()

    game.load_game = load_game


class _StickyEmulator:
    """In each frame, repeats the last frame's action with a fixed chance (Machado et al., 2018)."""

    def __init__(self, game: Any, stickiness: float) -> None:
        self._game, self._emulator, self._stickiness = game, game.ale, stickiness
        self.forget()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._emulator, name)

    def forget(self) -> None:
        self._held: tuple[Any, ...] = (0,)  # No-op.

    def act(self, *action: Any) -> Any:
        if self._game.np_random.random() >= self._stickiness:
            self._held = action
        return self._emulator.act(*self._held)


class _Lives(gym.Wrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._game: Any = env.unwrapped
        if not hasattr(self._game, "ale"):
            raise TypeError(f"{type(self).__name__} is for Atari games.")
        self._lives = 0

    def _has_lost_a_life(self) -> bool:
        """Since this was last asked. Some games show 0 lives for a while before they are over."""
        before, self._lives = self._lives, self._game.ale.lives()
        return 0 < self._lives < before


class FireOnReset(_Lives):
    """Presses FIRE after a reset and after each lost life, in games that have that button."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._lives = self._game.ale.lives()
        if (fire := self._fire()) is not None:
            observation, _, _, _, info = self.env.step(fire)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        waits = self._has_lost_a_life() and not (terminated or truncated)
        if waits and (fire := self._fire()) is not None:
            observation, more, terminated, truncated, later = self.env.step(fire)
            reward, info = float(reward) + float(more), info | later
        return observation, reward, terminated, truncated, info

    def _fire(self) -> int | None:
        meanings = self._game.get_action_meanings()
        return meanings.index("FIRE") if "FIRE" in meanings else None


class TerminalOnLifeLoss(_Lives):
    """Training learns from each life as from an episode. The game, and its score, go on."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        first = self.env.reset(seed=seed, options=options)
        self._lives = self._game.ale.lives()
        return first

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        info = info | {LIFE_LOST: bool(self._has_lost_a_life())}
        return observation, reward, terminated, truncated, info


WRAPPERS = {kind.__name__: kind for kind in (FireOnReset, TerminalOnLifeLoss)}
