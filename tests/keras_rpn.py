"""Run as a program, with TensorFlow: builds the tutorial's network, saves it, and records its outputs.

Arguments: the weights file to write, `input.npy` (uint8 RGB), and the `.npz` file for the outputs.
"""

import sys

import numpy as np
import tensorflow as tf

BLOCKS = [(64, 2), (128, 2), (256, 3), (512, 3), (512, 3)]


def convolution(filters, size, activation="relu", bias=True):
    options = {"kernel_initializer": "he_normal", "bias_initializer": "random_normal", "use_bias": bias}
    return tf.keras.layers.Conv2D(filters, size, padding="same", activation=activation, **options)


class RPN(tf.keras.Model):
    def __init__(self):
        super().__init__()
        for block, (filters, depth) in enumerate(BLOCKS, 1):
            for number in range(1, depth + 1):
                setattr(self, f"conv{block}_{number}", convolution(filters, 3))
            setattr(self, f"pool{block}", tf.keras.layers.MaxPool2D(2, padding="same"))
        self.rpn_conv1 = convolution(256, 3, bias=False)
        self.rpn_conv2 = convolution(512, 3, bias=False)
        self.bbox_conv = convolution(36, 1, None, False)
        self.score_conv = convolution(18, 1, None, False)

    def call(self, maps):
        ends = []
        for block, (_, depth) in enumerate(BLOCKS, 1):
            for number in range(1, depth + 1):
                maps = getattr(self, f"conv{block}_{number}")(maps)
            maps = getattr(self, f"pool{block}")(maps) if block < 5 else maps
            ends.append(maps)
        joined = tf.concat([self.rpn_conv1(self.pool3(ends[2])), *map(self.rpn_conv2, ends[3:])], -1)
        return self.bbox_conv(joined), self.score_conv(joined)


weights, pixels, outputs = sys.argv[1:]
tf.keras.utils.set_random_seed(0)
model = RPN()
bgr = np.load(pixels)[None, :, :, ::-1] / np.float32(255)
model(bgr[:, :32, :32])
model.bbox_conv.set_weights([0.2 * model.bbox_conv.get_weights()[0]])
deltas, logits = model(bgr)
model.save_weights(weights)
np.savez(
    outputs,
    deltas=np.reshape(deltas, (-1, 9, 4)),
    scores=tf.nn.softmax(np.reshape(logits, (-1, 9, 2)))[..., 1],
)
