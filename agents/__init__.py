"""The built-in agents. Each is a package that holds `settings.py` and `agent.py`.

A run that names no agent gets the first of these that fits its environment.
"""

# By name, the class in `agent.py`. Its settings are `<class>Settings`, which need no TensorFlow.
BUILT_IN = {
    "ppo": "PPO",
    "reinforce": "Reinforce",
    "muzero": "MuZero",
    "sac": "SAC",
    "dqn": "DQN",
    "pqn": "PQN",
    "alphazero": "AlphaZero",
    "iql": "IQL",
    "bc": "BC",
}
