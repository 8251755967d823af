"""A Keras 3 model as the torso of any algorithm's networks. It needs `pip install keras`.

rollick train CartPole-v1 --set model.custom=examples/keras_model.py:Torso --set model.hidden=[]
"""

import os

os.environ["KERAS_BACKEND"] = "torch"

import keras


class Torso(keras.Model):
    """Two dense layers, with a skip connection."""

    def __init__(self, input_shape, width=64):
        obs = keras.Input(input_shape)
        first = keras.layers.Dense(width, activation="tanh")(obs)
        second = keras.layers.Dense(width, activation="tanh")(first)
        super().__init__(obs, first + second)
