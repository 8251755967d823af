# The least that a config needs. Training stops at the env's own reward threshold.
env: CartPole-v1
