import keras
import numpy as np

from kubnode.training.common.optimisers import UPDATE_RMS, Muon, orthogonalise


def test_all_singular_values_come_near_one():
    rng = np.random.default_rng(0)
    matrix = (rng.normal(size=(72, 16)) * np.geomspace(1, 30, 16)).astype(np.float32)
    values = np.linalg.svd(keras.ops.convert_to_numpy(orthogonalise(matrix)), compute_uv=False)
    assert 0.6 < values.min() <= values.max() < 1.3


def test_a_kernel_moves_downhill_by_about_adams_step_and_a_bias_as_in_adam():
    rng = np.random.default_rng(0)
    gradients = [rng.normal(size=shape).astype(np.float32) for shape in ((3, 3, 8, 16), (16,))]
    kernel, bias = variables = [keras.Variable(np.zeros_like(gradient)) for gradient in gradients]
    Muon(0.01).apply(gradients, variables)
    assert 0.6 < kernel.numpy().std() / (0.01 * UPDATE_RMS) < 1.3
    assert np.corrcoef(kernel.numpy().ravel(), gradients[0].ravel())[0, 1] < -0.9
    assert np.allclose(bias.numpy(), -0.01 * np.sign(gradients[1]), rtol=0.01)


def test_each_kernel_keeps_its_own_momentum():
    """Holds Keras to the two private names that Muon uses."""
    rng, muon = np.random.default_rng(0), Muon(0.01, weight_decay=0)
    gradients = [rng.normal(size=(24, 8)).astype(np.float32) for _ in range(2)]
    kernels = [keras.Variable(np.zeros_like(gradient)) for gradient in gradients]
    muon.apply(gradients, kernels)
    first_steps = [kernel.numpy() for kernel in kernels]
    muon.apply([0 * gradient for gradient in gradients], kernels)
    for kernel, first_step in zip(kernels, first_steps, strict=True):
        np.testing.assert_allclose(kernel.numpy(), 2 * first_step, atol=1e-6)
