"""The channel and feature kernels against slow references, and the scan's geometry."""

import hashlib

import cv2
import numpy as np
import pytest
from scipy.ndimage import correlate

from edgeface import OptionError
from edgeface.spec import GATE_SHAPE, Windows
from edgeface.windows.features import FEATURES, GROUPS, Channels
from edgeface.windows.patches import patches
from edgeface.windows.pyramid import scan

RING = [(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)]
ONLY = np.zeros((1, 2), np.intp)


def textured(seed, height=144, width=88):
    random = np.random.default_rng(seed)
    planes = [cv2.resize(random.integers(0, 256, (9, 7), np.uint8), (width + 2, height + 2)) for _ in range(3)]
    return (np.array(planes) + random.normal(0, 3 ** (seed % 5), (3, height + 2, width + 2))).clip(0, 255).astype("u1")


def blocks(plane, side):
    return plane.reshape(len(plane) // side, side, -1, side, *plane.shape[2:]).sum(axis=(1, 3))


class Reference:
    def __init__(self, planes):
        planes = planes.astype(float)
        light, (height, width) = planes[0, 1:-1, 1:-1], np.array(planes.shape[1:]) - 2
        dx, dy = planes[:, 1:-1, 2:] - planes[:, 1:-1, :-2], planes[:, 2:, 1:-1] - planes[:, :-2, 1:-1]
        gradient = np.take_along_axis(dx + 1j * dy, (dx**2 + dy**2).argmax(axis=0)[None], 0)[0]
        magnitude, degrees = np.abs(gradient), np.angle(gradient, deg=True).round(6) % 360
        bits = [planes[0, 1 + y : 1 + y + height, 1 + x : 1 + x + width] > light + 2 for y, x in RING]
        self.codes = sum(bit << 7 - place for place, bit in enumerate(np.array(bits, int)))
        strength = np.rint(16 * np.sqrt(magnitude))
        oriented = [strength * ((degrees + 15) // 30 % 6 == sector) for sector in range(6)]
        self.cells = blocks(np.dstack([*planes[:, 1:-1, 1:-1], strength, *oriented, np.sum(bits, axis=0)]), 2)

        distance = np.abs((degrees[..., None] / 20 - np.arange(18) + 9) % 18 - 9)
        quarters = blocks(16 * magnitude[..., None] * (1 - distance).clip(0), 4)
        signed = correlate(quarters, np.outer([1, 3, 3, 1], [1, 3, 3, 1])[..., None], mode="nearest")[1::2, 1::2]
        bins = np.dstack([signed, signed[..., :9] + signed[..., 9:]])
        energy = (bins[..., 18:] ** 2).sum(axis=2)
        norms = np.sqrt(energy[1:, 1:] + energy[1:, :-1] + energy[:-1, 1:] + energy[:-1, :-1] + 1e8)[..., None]
        around = (norms[1:, 1:], norms[1:, :-1], norms[:-1, 1:], norms[:-1, :-1])
        clipped = np.mean([np.minimum(bins[1:-1, 1:-1] / norm, 0.2) for norm in around], axis=0) / 0.2
        self.hog = 255 * np.dstack([clipped, clipped[..., 18:].mean(axis=2)])

    def describe(self, row, column):
        window = self.cells[4 * row : 4 * row + 64, 4 * column : 4 * column + 32]
        means = window.mean(axis=(0, 1))
        spreads = [window[..., 0].std() + 32, 48, 48, (means[3] + 32) / 2.5, *[(means[3] + 32) / 5] * 6, 3]

        def value(x, y, width, height, channel):
            return (window[y : y + height, x : x + width, channel].mean() - means[channel]) / spreads[channel]

        def differences(pairs):
            change = np.array([value(*first) - value(*second) for first, second in pairs.tolist()])
            return 127.5 + 127.5 * change / (np.abs(change) + 1)

        def pooled(parts):
            values = [value(*part) for part in parts]
            ranked = sorted(set(values), reverse=True)
            return np.average(values, weights=[0.5 ** ranked.index(each) for each in values])

        side_inner, symmetry, cross_channel = patches()
        change = np.abs([pooled(parts[:4]) - pooled(parts[4:]) for parts in symmetry.tolist()])
        turns = [sum((code >> bit & 1) != (code >> (bit + 1) % 8 & 1) for bit in range(8)) for code in range(256)]
        uniform = np.flatnonzero(np.array(turns) <= 2)
        squares = self.codes[8 * row : 8 * row + 128, 8 * column + 8 : 8 * column + 56].reshape(8, 16, 3, 16)
        counts = (squares[..., None] == uniform).sum(axis=(1, 3))
        counts = np.dstack([counts, 256 - counts.sum(axis=2)])
        return {
            "side-inner": differences(side_inner),
            "symmetry": 255 * change / (change + 1),
            "cross-channel": differences(cross_channel),
            "HOG": self.hog[row : row + 14, column : column + 6].ravel(),
            "LBP": np.minimum(32 * np.sqrt(counts), 255).ravel(),
        }


@pytest.mark.parametrize("seed", range(5))
def test_features_match_a_slow_reference(seed):
    planes, corner = textured(seed), (seed % 3, seed % 4)
    features = Channels(planes).describe(np.array([corner]))[0]
    for group, expected in Reference(planes).describe(*corner).items():
        np.testing.assert_allclose(features[GROUPS[group]], expected, atol=1, err_msg=group)


def test_the_groups_have_the_papers_sizes():
    assert FEATURES == 6321
    assert [part.stop - part.start for part in GROUPS.values()] == [1085, 830, 638, 2352, 3768 - 2352]


def test_patches_lie_as_the_paper_has_them():
    side_inner, symmetry, cross_channel = patches()
    for table in patches():
        assert table.min() >= 0 and ((table[..., :2] + table[..., 2:4]) <= (32, 64)).all() and table[..., 4].max() < 11
    first, second = side_inner.transpose(1, 2, 0)
    assert (first[[1, 3, 4]] == second[[1, 3, 4]]).all()
    assert ((first[0] + first[2] < second[0]) | (second[0] + second[2] < first[0])).all()
    assert (cross_channel[:, 0, :4] == cross_channel[:, 1, :4]).all()
    assert (cross_channel[:, 0, 4] != cross_channel[:, 1, 4]).all()

    assert symmetry[..., 2:4].max() == 5 and not (3600 % symmetry[..., 2:4].prod(axis=2)).any()
    centres = symmetry[..., :2] + symmetry[..., 2:4] / 2
    across = centres[:, 4:] - centres[:, :4]
    normals = np.degrees(np.arctan2(across[..., 1], across[..., 0])).round() % 180
    assert set(normals.ravel()) == {0, 45, 135} and (normals == normals[:, :1]).all()
    upright = normals[:, 0] == 0
    assert (centres[upright, :4, 0] + centres[upright, 4:, 0] == 32).all()


def test_the_patches_never_change():
    digest = hashlib.sha256(b"".join(table.astype("<i4").tobytes() for table in patches())).hexdigest()
    assert digest[:16] == "c0c967b164344026"


def test_pooling_is_stochastic_only_in_training_and_is_fair():
    planes = textured(1, 128, 64)
    planes[:, :, 33:] = 0  # so one side of an upright axis is constant, and the feature follows the other's draw
    channels, symmetry = Channels(planes), GROUPS["symmetry"]
    fixed = channels.describe(ONLY)
    drawn = channels.describe(ONLY.repeat(400, axis=0), np.random.default_rng(0))
    np.testing.assert_array_equal(drawn[:1], channels.describe(ONLY, np.random.default_rng(0)))
    np.testing.assert_array_equal(np.delete(drawn[:1], symmetry, 1), np.delete(fixed, symmetry, 1))
    strong = drawn[:, symmetry][:, (patches().symmetry[:, 0, 4] == 3) & (np.arange(830) % 2 == 0)]
    shares = [np.unique(column, return_counts=True)[1] / 400 for column in strong.T if len(set(column)) == 4]
    np.testing.assert_allclose(np.mean(shares, axis=0), np.array([1, 2, 4, 8]) / 15, atol=0.02)


def test_the_gate_is_a_dot_product_with_the_hog_features():
    channels = Channels(textured(2))
    weights = np.random.default_rng(0).integers(-127, 128, np.prod(GATE_SHAPE)).astype(np.int16)
    features = channels.describe(np.argwhere(np.ones(channels.shape)))
    np.testing.assert_array_equal(
        channels.gate_scores(weights).ravel(), features[:, GROUPS["HOG"]] @ weights.astype(int)
    )


def test_integral_images_stay_exact_when_their_sums_wrap():
    planes = np.full((3, 530, 530), 255, np.uint8)
    planes[:, -130:, -66:] = window = textured(3, 128, 64)
    patch_features = slice(GROUPS["HOG"].start)
    np.testing.assert_array_equal(
        Channels(planes).describe(np.array([[50, 58]]))[:, patch_features],
        Channels(window).describe(ONLY)[:, patch_features],
    )


def test_the_kernels_are_not_given_what_would_overrun():
    with pytest.raises(OptionError, match="hold a window"):
        Channels(textured(0, 120, 64))
    for corner in ((3, 0), (0, 4), (-1, 0)):
        with pytest.raises(OptionError, match="corners"):
            Channels(textured(0)).describe(np.array([corner]))


def test_the_gate_rejects_all_but_each_levels_best(photo):
    gate = (1,) * np.prod(GATE_SHAPE)
    everything, few = (list(scan(photo[:200, :150], Windows(gate, floor))) for floor in (0, 2**30))
    assert [len(level.corners) for level in everything] == [np.prod(level.channels.shape) for level in everything]
    assert [level.gate_scores.tolist() for level in few] == [[level.gate_scores.max()] for level in everything]
    heights = np.array([level.anchors[0, 2] for level in few])
    np.testing.assert_allclose(heights, 96 * 2 ** (np.arange(len(few)) / 8), rtol=1e-6)
    assert heights[-1] > 200
