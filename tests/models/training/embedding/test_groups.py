"""The groups of a batch: how they are drawn and degraded, and the loss on what they share."""

import pytest

pytest.importorskip("torch", reason="needs the `train` extra")

import torch

from facespace.models.training.embedding.augment import STORED_PX, Augmenter
from facespace.models.training.embedding.sampler import GROUP_SIZE, GroupSampler
from facespace.models.training.embedding.trainer import compute_shared_nuisance_loss

pytestmark = pytest.mark.slow


def test_groups_share_their_lighting_and_all_rows_are_drawn_equally_often():
    torch.manual_seed(0)
    is_left_lit = torch.arange(800) % 4 == 0
    ramp = torch.linspace(20, 200, STORED_PX)
    patches = torch.where(is_left_lit[:, None, None, None], ramp.flip(0), ramp)
    patches = (patches + 20 * torch.rand(800, 1, STORED_PX, STORED_PX)).byte()

    rows = GroupSampler(patches).draw_rows(80_000)

    groups = is_left_lit[rows].view(-1, GROUP_SIZE)
    assert (groups.all(1) == groups.any(1)).float().mean() > 0.9
    assert 50 < rows.bincount(minlength=800).min() < rows.bincount().max() < 160


def test_faces_of_one_row_get_the_same_occluder():
    torch.manual_seed(0)
    patches = torch.full((20, 3, 64, 64), 100.0)
    occluded_patches, _ = Augmenter(torch.device("cpu")).occlude(patches)
    assert (occluded_patches == occluded_patches[:, :1]).all()
    assert (occluded_patches[0] != occluded_patches[1]).any()


def test_loss_is_the_squared_similarity_that_different_people_share():
    axes = torch.eye(GROUP_SIZE + 1)
    embeddings = 0.8 * axes[1:] + 0.6 * axes[0]  # every pair has a cosine of 0.36
    identities = torch.arange(GROUP_SIZE)
    assert compute_shared_nuisance_loss(embeddings, identities).item() == pytest.approx(0.36**2)
    assert compute_shared_nuisance_loss(axes[1:], identities) == 0
    assert compute_shared_nuisance_loss(embeddings, 0 * identities) == 0
