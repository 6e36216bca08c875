from functools import partial

import keras
import numpy as np
import pytest

from kubnode.training.common.errors import TrainingError
from kubnode.training.common.options import Pretraining
from kubnode.training.common.simclr import Pairs, SimClr, nt_xent

PATTERNS = np.random.default_rng(0).normal(size=(8, 6, 6)).astype(np.float32)
EVEN = np.full(8, 1 / 8)


def noisy(number, rng):
    """A faint pattern under a change of brightness."""
    return 0.3 * PATTERNS[number] + rng.normal()


def encoder():
    image, first = keras.Input((6, 6, 1)), keras.initializers.GlorotUniform(seed=0)
    return keras.Model(image, keras.layers.Conv2D(16, 6, kernel_initializer=first)(image))


def test_the_loss_is_the_papers_equation_over_both_views():
    z = np.random.default_rng(0).normal(size=(3, 2, 5)).astype(np.float32)
    unit = z.reshape(6, 5) / np.linalg.norm(z.reshape(6, 5), axis=1, keepdims=True)
    similar = np.exp(unit @ unit.T / 0.2)
    each = [-np.log(similar[i, i ^ 1] / sum(similar[i, k] for k in range(6) if k != i)) for i in range(6)]
    np.testing.assert_allclose(nt_xent(z, 0.2), np.reshape(each, (3, 2)).mean(axis=1), rtol=1e-4)


def test_a_batch_holds_two_different_views_of_each_of_its_images_and_no_image_twice():
    def view(number, rng):
        return np.full((2, 2), number + rng.random() / 2)

    pairs, _ = Pairs(view, np.array([0.9, 0, 0.05, 0.05]), 32)(np.random.default_rng(0))
    first, second = pairs[:, :, 0, 0, 0].T
    assert sorted(first.astype(int)) == [0, 2, 3]
    assert (first.astype(int) == second.astype(int)).all()
    assert (first != second).all()


def test_pretraining_learns_to_match_views_and_hands_on_the_encoders_weights(tmp_path):
    simclr = SimClr(encoder, None, Pretraining(epochs=2, steps=80, rate=0.01))
    start, history = simclr.pretrain(noisy, EVEN, 0, tmp_path, {})
    assert history["loss"][1] < 0.3 * np.log(15)  # Guessing among the other 15 views costs log(15).
    network = encoder()
    start(network)
    assert np.abs(network.get_weights()[0] - encoder().get_weights()[0]).mean() > 0.01


def test_one_image_is_refused(tmp_path):
    pretrain = partial(SimClr(encoder, None, Pretraining()).pretrain, noisy, np.ones(1), 0, tmp_path, {})
    with pytest.raises(TrainingError, match="two or more"):
        pretrain()
