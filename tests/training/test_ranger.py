import keras
import numpy as np
import pytest

from kubnode.training.common.optimisers import Ranger

START = np.array([1.0, -2.0, 0.5, 0.0])


def gradient(weights, step):
    """Depends on the weights, so that an error in one step carries into the next."""
    return weights * [1.0, 0.1, 5.0, 0.01] + np.sin(step * np.array([1.0, 2.0, 3.0, 0.5]))


def radam(rate, beta_1, beta_2):
    """Algorithm 2 of Liu et al., in their symbols and in double precision."""
    m = v = t = 0
    rho_infinity = 2 / (1 - beta_2) - 1

    def step(theta):
        nonlocal m, v, t
        t += 1
        g = gradient(theta, t)
        v = beta_2 * v + (1 - beta_2) * g**2
        m = beta_1 * m + (1 - beta_1) * g
        m_hat = m / (1 - beta_1**t)
        rho = rho_infinity - 2 * t * beta_2**t / (1 - beta_2**t)
        if rho <= 4:
            return theta - rate * m_hat
        adaptive_rate = np.sqrt((1 - beta_2**t) / v)
        r = np.sqrt((rho - 4) * (rho - 2) * rho_infinity / ((rho_infinity - 4) * (rho_infinity - 2) * rho))
        return theta - rate * r * m_hat * adaptive_rate

    return step


def lookahead(inner, k, alpha, rounds):
    """Algorithm 1 of Zhang et al. Yields the weights that each next step starts from."""
    phi = START
    for _ in range(rounds):
        theta = phi
        for i in range(1, k + 1):
            theta = inner(theta)
            if i < k:
                yield theta
        phi = phi + alpha * (theta - phi)
        yield phi


@pytest.mark.parametrize(
    ("beta_1", "beta_2", "k", "alpha"), [(0.9, 0.999, 6, 0.5), (0.95, 0.9, 4, 0.8), (0.9, 0.999, 1, 1.0)]
)
def test_every_step_follows_the_published_rules(beta_1, beta_2, k, alpha):
    weights = keras.Variable(np.zeros(4, np.float32))
    ranger = Ranger(0.1, beta_1, beta_2, epsilon=0, sync_period=k, slow_step=alpha)
    ranger.build([weights])
    weights.assign(START)  # as when pretrained weights are loaded after the optimiser is built
    for step, expected in enumerate(lookahead(radam(0.1, beta_1, beta_2), k, alpha, 36 // k), start=1):
        ranger.apply([keras.ops.convert_to_tensor(gradient(weights.numpy(), step), "float32")], [weights])
        np.testing.assert_allclose(weights.numpy(), expected, atol=1e-5, err_msg=f"step {step}")


def test_a_weight_with_no_gradient_stays_where_it_is():
    weights, ranger = keras.Variable([3.0]), Ranger()
    for _ in range(8):
        ranger.apply([keras.ops.zeros(1)], [weights])
    assert weights.numpy() == [3.0]


def test_its_settings_survive_its_config():
    copy = Ranger.from_config(Ranger(0.5, sync_period=3, slow_step=0.25).get_config())
    assert (float(copy.learning_rate), copy.sync_period, copy.slow_step) == (0.5, 3, 0.25)
