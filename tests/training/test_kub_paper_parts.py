import keras
import numpy as np
import pytest

from kubnode.kub.sliding_window import Regions
from kubnode.training.papers.kub import networks
from kubnode.training.papers.kub.crops import ClassifierBatches, Crops, augmented
from kubnode.training.papers.kub.networks import segmentation_loss
from kubnode.training.papers.kub.settings import ClassifierTraining, Loss, SegmenterTraining


def test_the_defaults_are_the_papers():
    first, second = ClassifierTraining(), SegmenterTraining()
    assert (first.backbone, first.epochs, first.batch, first.rate) == ("inception_resnet_v2", 50, 16, 1e-3)
    assert (second.backbone, second.epochs, second.batch, second.rate) == ("resnet34", 100, 8, 1e-4)
    assert (first.augment, second.loss) == (True, "focal_jaccard")


@pytest.mark.parametrize(
    ("losses", "halvings"),
    [
        ([], 0),
        ([9, 8, 7, 6, 5, 4, 3], 0),
        ([1, 2, 2, 2, 2], 0),
        ([1, 1, 1, 1, 1, 1], 1),
        ([1, 9, 8, 7, 6, 5], 1),
        ([2, 3, 3, 3, 3, 1, 3, 3, 3, 3], 0),
        ([1] + [2] * 9, 1),
        ([1] + [2] * 10, 2),
    ],
)
def test_the_rate_halves_after_five_epochs_without_a_better_loss(losses, halvings):
    assert ClassifierTraining().rate_after({"val_loss": losses}) == 1e-3 / 2**halvings


@pytest.mark.parametrize("kind", Loss)
def test_each_loss_is_the_sum_of_its_two_terms(kind):
    rng = np.random.default_rng(0)
    y = (rng.random((3, 5, 5, 1)) < 0.2).astype(np.float32)
    p = rng.uniform(0.01, 0.99, y.shape).astype(np.float32)
    tp, fp, fn = (y * p).sum(), ((1 - y) * p).sum(), (y * (1 - p)).sum()
    terms = {
        "bce": -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)),
        "focal": -np.mean(0.25 * y * (1 - p) ** 2 * np.log(p) + 0.75 * (1 - y) * p**2 * np.log(1 - p)),
        "dice": 1 - 2 * tp / (2 * tp + fp + fn),
        "jaccard": 1 - tp / (tp + fp + fn),
    }
    loss = segmentation_loss(kind)
    assert np.mean(loss(y, p)) == pytest.approx(sum(terms[name] for name in kind.split("_")), rel=1e-5)
    for perfect in (y, 0 * y):
        assert np.mean(loss(perfect, perfect)) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize(
    ("builder", "backbone", "millions", "output"),
    [
        (networks.classifier, "inception_resnet_v2", 54.3, (1, 1)),
        (networks.classifier, "resnet50", 23.6, (1, 1)),
        (networks.segmenter, "resnet34", 24.4, (1, 100, 100, 1)),
        (networks.segmenter, "resnet50", 32.6, (1, 100, 100, 1)),
    ],
)
def test_each_of_the_papers_networks_builds_and_runs(builder, backbone, millions, output):
    model = builder(backbone, 100)
    assert model.count_params() / 1e6 == pytest.approx(millions, abs=0.05)
    probabilities = keras.ops.convert_to_numpy(model(np.full((1, 100, 100, 1), 0.5, np.float32)))
    assert probabilities.shape == output
    assert ((probabilities >= 0) & (probabilities <= 1)).all()


@pytest.fixture(scope="module")
def crops():
    """Of a film with a stone in the open, one at the edge, one that is not searched, and a doubtful spot."""
    stones, doubtful = np.zeros((2, 700, 600), bool)
    stones[195:206, 295:306] = stones[:7, :7] = stones[650:660, 300:310] = doubtful[400:410, 100:110] = True
    searched = np.indices(stones.shape)[0] < 600
    image = np.where(stones | doubtful, 1, 0.2).astype(np.float32)
    corners = [(top, left) for top in range(0, 501, 50) for left in range(0, 501, 50)]
    regions = Regions(image, searched, corners)
    return Crops.joined([Crops.of(regions, stones, doubtful, np.random.default_rng(n)) for n in range(20)])


def test_crops_are_centred_on_searched_stones_or_clear_of_every_mark(crops):
    windows, labels = crops.classifier_data()
    assert windows.shape == (80, 100, 100, 1)
    np.testing.assert_array_equal(windows[:, 50, 50] == 1, labels == 1)
    assert crops.negatives.max() < 255


def test_the_unets_masks_match_their_windows_wherever_the_stone_lies(crops):
    windows, masks = crops.segmenter_data()
    np.testing.assert_array_equal(windows == 1, masks == 1)
    assert masks.any(axis=(1, 2, 3)).all()
    assert masks[:, 50, 50].mean() < 0.2


def test_augmentation_moves_a_stone_as_far_as_half_a_stride(crops):
    rng = np.random.default_rng(0)
    centres = np.array([np.argwhere(augmented(crops.stones[1], rng) > 150).mean(axis=0) for _ in range(200)])
    assert 22 < np.abs(centres - 49.5).max() < 27


@pytest.mark.parametrize("augment", [True, False])
def test_batches_keep_their_labels_and_vary_only_if_augmented(crops, augment):
    windows, labels = ClassifierBatches(crops, 64, augment)(np.random.default_rng(0))
    np.testing.assert_array_equal(windows.max(axis=(1, 2)) > 0.9, labels == 1)
    assert (len(np.unique(windows[labels[:, 0] == 1], axis=0)) > 2) == augment
