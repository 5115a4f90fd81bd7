"""Twelve steps of TensorFlow 2.15.1's ResourceApplyFtrl and ResourceApplyAdagrad on five weights, in float64."""

import numpy as np
import reference
from numba import njit

from widedeep.network.optimisers import Rules, new_moments, step_embeddings, step_layers, step_wide
from widedeep.network.weights import Weights

RULES = Rules(wide_rate=0.1, wide_start=0.1, l1=0.5, l2=0.25, embedding_rate=0.1, embedding_start=0.1)
RULES = RULES._replace(layer_rate=0.1, layer_start=0.1)
GRADIENTS = [
    [2.541, -0.256, -0.164, -0.341, 1.0],
    [0.284, -0.202, -1.464, -0.519, 1.0],
    [0.726, -0.035, -1.563, -0.401, 1.0],
    [0.109, 0.048, -1.477, 0.575, -1.0],
    [0.524, 0.155, 0.09, -0.303, -1.0],
    [1.041, 0.194, -1.539, -0.146, -1.0],
    [-0.386, -0.029, 0.765, 0.348, 0.0],
    [1.17, -0.283, 1.043, -0.576, 0.0],
    [0.776, 0.07, -1.89, -0.646, -1.0],
    [0.447, 0.141, 0.495, 0.116, -1.0],
    [0.294, -0.093, 0.168, 0.35, 1.0],
    [-0.283, 0.023, -5.988, 0.414, 1.0],
]
FTRL = [
    [-0.078181210488, 0.0, 0.0, 0.0, -0.045503819962],
    [-0.088994890521, 0.0, 0.072460247445, 0.048200501841, -0.112208834247],
    [-0.115621047162, 0.0, 0.142834536788, 0.095155082159, -0.167436653009],
    [-0.119615388274, 0.0, 0.198033514927, 0.039785029693, -0.11924029735],
    [-0.138466830485, 0.0, 0.194671939531, 0.067740538739, -0.075918709157],
    [-0.173500875601, 0.0, 0.244399186769, 0.081084558536, -0.036233300268],
    [-0.160620409129, 0.0, 0.220414326871, 0.050839190052, -0.036233300268],
    [-0.19694950136, 0.0, 0.189356298254, 0.09541416438, -0.036233300268],
    [-0.220364309774, 0.0, 0.238319387933, 0.139961620513, 0.0],
    [-0.23372911068, 0.0, 0.225601223417, 0.131988760906, 0.000566881287],
    [-0.242485108816, 0.0, 0.221288823208, 0.108622341199, 0.0],
    [-0.234086941118, 0.0, 0.304843185126, 0.082013982491, -0.030439924656],
]
ADAGRAD = [
    [-0.099234489019, 0.062920727729, 0.046038363942, 0.073323838897, -0.095346258925],
    [-0.110258037226, 0.10738996252, 0.143203347667, 0.147798620506, -0.164352814859],
    [-0.137381573709, 0.115072257562, 0.215198431266, 0.197673200807, -0.221148998284],
    [-0.141450467808, 0.104594530268, 0.27144850852, 0.139502345461, -0.171762518451],
    [-0.160647221559, 0.072544963921, 0.268022959562, 0.168809844706, -0.127481774174],
    [-0.19628087817, 0.035314982445, 0.318566777605, 0.182792870578, -0.086992957665],
    [-0.183181860588, 0.040871690313, 0.294199933828, 0.151173448845, -0.086992957665],
    [-0.22008386579, 0.088540193718, 0.262672499673, 0.197542610852, -0.086992957665],
    [-0.243857341327, 0.076830512549, 0.312278141063, 0.243680889704, -0.049463626413],
    [-0.257424970717, 0.053873801444, 0.299394464713, 0.235424285501, -0.014327207967],
    [-0.266313326725, 0.068844814406, 0.295025997302, 0.211250945201, -0.047476885173],
    [-0.257788672318, 0.065144841022, 0.379167398389, 0.183759117392, -0.07894272395],
]


@njit
def step_all(weights, moments, touches, gradients, rarity, rules):
    step_wide(weights.wide, moments.ftrl, touches, 1, gradients, rules)
    step_embeddings(weights.embeddings, moments.embedding_squares, rarity, touches, 1, gradients, rules)
    step_layers(weights.layers, moments, gradients, 1, 0, 16, 0, rules)


def test_the_kernels_match_tensorflow():
    weights = Weights(*(np.zeros(shape, np.float32) for shape in ((1, 5), (1, 5), 16, (0, 0))))
    moments, touches, gradients = new_moments(weights), np.zeros((3, 64), np.int32), np.zeros((1, 16), np.float32)
    for gradient, ftrl, adagrad in zip(GRADIENTS, FTRL, ADAGRAD, strict=True):
        gradients[0, :5] = gradient
        step_all(weights, moments, touches, gradients, np.zeros(0, np.float32), RULES)
        np.testing.assert_allclose(weights.wide[0], ftrl, atol=1e-6)
        np.testing.assert_array_equal(weights.wide[0] == 0, np.array(ftrl) == 0)
        np.testing.assert_allclose([weights.embeddings[0], weights.layers[:5]], [adagrad] * 2, atol=1e-6)


def test_the_reference_matches_tensorflow():
    wide = z = n = deep = squares = np.zeros(5)
    for gradient, ftrl, adagrad in zip(np.array(GRADIENTS), FTRL, ADAGRAD, strict=True):
        wide, z, n = reference.ftrl(wide, z, n, gradient, 0.1, 0.1, 0.5, 0.25)
        deep, squares = reference.adagrad(deep, squares, gradient, 0.1, 0.1)
        np.testing.assert_allclose([wide, deep], [ftrl, adagrad], atol=1e-11)
