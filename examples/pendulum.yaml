# Continuous actions, a wider network, and a learning rate that falls to zero over the run.
env: Pendulum-v1
steps: 200_000
model:
  hidden: [128, 128]
learning_rate: {start: 1e-3, end: 0}
