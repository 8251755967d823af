# After RL Zoo's tuned PPO settings, with larger minibatches and steps. It needs the mujoco extra.
env: HalfCheetah-v5
steps: 1_000_000
num_envs: 4
rollout_steps: 256
minibatch_size: 128
epochs: 10
gamma: 0.98
gae_lambda: 0.92
learning_rate: {start: 1.5e-4, end: 0}
clip: 0.15
entropy_weight: 4e-4
max_grad_norm: 0.8
model: {hidden: [256, 256], activation: relu, init: uniform, initial_std: 0.135}
