"""Small games as plain Gymnasium environments. Importing this package registers them.

In a two-player game `metadata["players"]` is 2, turns alternate, the observation is from the side
of the player to move, and the reward goes to the player who has just moved.
"""

import gymnasium

_ENTRY_POINTS = {
    "rlapp/Catch-v0": "rlapp.envs.games.catch:CatchEnv",
    "rlapp/Connect4-v0": "rlapp.envs.games.connect4:Connect4Env",
    "rlapp/TicTacToe-v0": "rlapp.envs.games.tictactoe:TicTacToeEnv",
}


def register_games() -> None:
    """Registers each game whose id is still free."""
    for env_id, entry_point in _ENTRY_POINTS.items():
        if env_id not in gymnasium.registry:
            gymnasium.register(env_id, entry_point)


register_games()
