# CleanRL's PPO settings for MuJoCo, with the rollout spread over 8 envs. It needs the mujoco extra.
env: Hopper-v5
steps: 1_000_000
num_envs: 8
rollout_steps: 256
minibatch_size: 64
gamma: 0.99
learning_rate: {start: 3e-4, end: 0}
