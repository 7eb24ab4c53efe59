"""Regenerates models/mean_faces.webp, the source of the SFace cohort. The SFace network is not used.

    python -m benchmarks.mean_faces DATA/train/fairface

The built-in matcher's embeddings cluster the frontal, low-nuisance faces, and each output image is a cluster mean.
After a change, update the infant indices in models/sface.py, and check its other constants with
`benchmarks.false_matches`.
"""

from pathlib import Path

import click
import numpy as np
import scipy
from PIL import Image

from facespace.app.evaluation.templates import crop_largest_faces
from facespace.app.imaging.decode import read_grey_image
from facespace.core.match.matcher import NUISANCE_SCALE, to_embeddings
from facespace.core.match.sface import align_faces
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model
from facespace.models.sface import MEAN_FACES_PATH
from facespace.models.training.labels import read_labels

CLUSTER_COUNT = 96
MEAN_FACE_COUNT = 48  # Only the largest clusters are used, so that no mean face resembles one person.
MAX_YAW = 25
MAX_NUISANCE = 0.5
INNER_FACE_REGION = np.s_[..., 40:100, 28:84]  # The region from the eyes to the mouth.
OUTPUT_MEAN = 135
OUTPUT_STD = 30


def standardise_intensity(aligned_faces):
    """Scale each face so that its `INNER_FACE_REGION` has zero mean and unit standard deviation."""
    inner_regions = aligned_faces[INNER_FACE_REGION]
    return (aligned_faces - inner_regions.mean((-2, -1), keepdims=True)) / inner_regions.std((-2, -1), keepdims=True)


def compute_mean_faces(aligned_faces, embeddings):
    """Cluster `embeddings` with k-means, and return the symmetrised uint8 mean face of each of the largest clusters."""
    _, labels = scipy.cluster.vq.kmeans2(embeddings, CLUSTER_COUNT, 30, minit="points", rng=0)
    largest_clusters = np.argsort(-np.bincount(labels), kind="stable")[:MEAN_FACE_COUNT]
    print(f"each mean face averages at least {np.bincount(labels)[largest_clusters].min()} faces")
    mean_faces = np.array(
        [standardise_intensity(aligned_faces[labels == cluster]).mean(axis=0) for cluster in largest_clusters]
    )
    return (
        (OUTPUT_MEAN + OUTPUT_STD * standardise_intensity(mean_faces + mean_faces[..., ::-1]))
        .clip(0, 255)
        .round()
        .astype(np.uint8)
    )


@click.command(help=__doc__)
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(directory):
    model = read_model(DEFAULT_MODEL_PATH)
    face_crops, _ = crop_largest_faces(
        model.locator, (read_grey_image(label.image_path) for label in read_labels(directory))
    )
    templates = model.matcher.compute_templates(face_crops)
    selected_indices = np.flatnonzero(
        (abs(face_crops.yaws) < MAX_YAW) & (templates[:, -1] < MAX_NUISANCE * NUISANCE_SCALE)
    )
    mean_faces = compute_mean_faces(
        align_faces(face_crops.take(selected_indices)), to_embeddings(templates[selected_indices])
    )
    Image.fromarray(np.vstack(mean_faces)).save(MEAN_FACES_PATH, quality=85, method=6)


if __name__ == "__main__":
    main()
