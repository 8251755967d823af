# Arguments for the env, a wrapper around it, and a score at which to stop.
env: FrozenLake-v1
env_kwargs: {is_slippery: false}
wrappers:
  - name: TimeLimit
    kwargs: {max_episode_steps: 30}
stop_return: 0.95
