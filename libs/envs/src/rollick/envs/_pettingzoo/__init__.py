"""PettingZoo's parallel and turn-based envs. Nothing here imports PettingZoo."""
