"""Measures PSNR against size for face codes, WebP and JPEG, and the gain from clustering, on held-out faces.

    python -m benchmarks.codes HELD_OUT [--fitted DIRECTORY] [--plot FILE.svg]

Each directory has a labels.csv. Every sixth image of HELD_OUT is used. --fitted is the directory that the eigenfaces
were fitted to, and adds a comparison of the methods of partitioning it into clusters.
"""

import dataclasses
import io
import time
from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from threadpoolctl import threadpool_limits

from facespace.app.imaging.decode import SourceImage
from facespace.app.imaging.detection import DetectionResult
from facespace.core.eigen.clusters import MIN_CLUSTER_SIZE, build_clusters, compute_leading_coefficients
from facespace.core.eigen.kmeans import fit_kmeans
from facespace.core.locate.locator import SearchParameters
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model
from facespace.models.training.labels import read_labels

SIZES_BYTES = (32, 48, 64, 96, 120, 160, 240, 320, 400, 512)
BASELINE_CODECS = {  # Each value holds the Pillow encoder options and the quality levels to try.
    "WebP": ({"format": "WEBP", "method": 6}, range(0, 76, 2)),
    "JPEG": ({"format": "JPEG", "optimize": True}, range(1, 41)),
}


def load_aligned_crops(directory, model, stride=1):
    """Return the aligned crop of the main face in every `stride`-th labelled image, shape (n, side, side)."""
    results = (
        DetectionResult.from_image(SourceImage(label.image_path.read_bytes()), model.locator, SearchParameters())
        for label in read_labels(directory)[::stride]
    )
    return np.concatenate([result.extract_aligned_crops(result.faces[:1], model.eigenfaces.side) for result in results])


def compute_psnr(original, reconstruction):
    return 10 * np.log10(255**2 / max(np.mean((original - np.asarray(reconstruction, float)) ** 2), 1e-3))


def measure_codec_psnr(codec, crops, size_bytes):
    """Return the PSNR in dB of each of `crops` after a round trip through a code of `size_bytes`."""
    return np.array([compute_psnr(crop, codec.decode(codec.encode(crop, size_bytes))) for crop in crops])


def measure_baseline_curve(crops, encoder_options, quality_levels):
    """Return, for each of `SIZES_BYTES`, the mean PSNR of the best complete file that is at most that size.

    The value is NaN for a size that fewer than half of `crops` can be compressed to.
    """
    best_psnrs = []
    fits_size = []
    for crop in crops:
        samples = []
        for quality in quality_levels:
            buffer = io.BytesIO()
            Image.fromarray(crop).save(buffer, quality=quality, **encoder_options)
            samples.append((buffer.tell(), compute_psnr(crop, Image.open(buffer).convert("L"))))
        lowest_quality_psnr = samples[0][1]
        best_psnrs.append(
            [
                max((psnr for length, psnr in samples if length <= size), default=lowest_quality_psnr)
                for size in SIZES_BYTES
            ]
        )
        min_length = min(length for length, _ in samples)
        fits_size.append([min_length <= size for size in SIZES_BYTES])
    return np.where(np.mean(fits_size, axis=0) >= 0.5, np.mean(best_psnrs, axis=0), np.nan)


def compare_clusterings(model, training_crops, held_out_crops):
    """Print the PSNR gain of each clustering of `training_crops` over a single eigenspace, at 120 bytes."""
    eigenfaces = model.eigenfaces
    cluster_count = len(model.clusters)
    rng = np.random.default_rng(0)
    points = compute_leading_coefficients(eigenfaces, np.concatenate([training_crops, training_crops[:, :, ::-1]]))
    clusterings = {
        "random partition": build_clusters(eigenfaces, points, rng.integers(cluster_count, size=len(points))),
        "k-means only": build_clusters(
            eigenfaces, points, fit_kmeans(points, cluster_count, min_size=MIN_CLUSTER_SIZE, init="best", rng=rng)
        ),
        "the model's clusters": model.clusters,
    }
    baseline_psnrs = measure_codec_psnr(dataclasses.replace(model.codec, clusters=()), held_out_crops, 120)
    print(f"at 120 bytes, {len(held_out_crops)} faces, one eigenspace: {baseline_psnrs.mean():.2f} dB")
    for name, clusters in clusterings.items():
        codec = dataclasses.replace(model.codec, clusters=clusters)
        gains = measure_codec_psnr(codec, held_out_crops, 120) - baseline_psnrs
        print(f"  {name}: {gains.mean():+.3f} dB, standard error {gains.std() / np.sqrt(len(gains)):.3f}")


def plot_curves(curves, output_path):
    figure = Figure(figsize=(6.4, 4), layout="tight")
    axes = figure.subplots(subplot_kw={"xlabel": "bytes", "ylabel": "mean PSNR, dB"})
    for name, curve in curves.items():
        axes.plot(SIZES_BYTES, curve, marker="o", markersize=4, label=name)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(output_path, metadata={"Date": None})


@click.command(help=__doc__)
@click.argument("held_out_directory", metavar="HELD_OUT", type=Path)
@click.option("--fitted", "training_directory", type=Path)
@click.option("--plot", "plot_path", type=Path)
@threadpool_limits.wrap(1)
def main(held_out_directory, training_directory, plot_path):
    model = read_model(DEFAULT_MODEL_PATH)
    crops = load_aligned_crops(held_out_directory, model, 6)
    curves = {"facespace": [measure_codec_psnr(model.codec, crops, size).mean() for size in SIZES_BYTES]}
    for name, (encoder_options, quality_levels) in BASELINE_CODECS.items():
        curves[name] = measure_baseline_curve(crops, encoder_options, quality_levels)
    print(f"{len(crops)} faces\n{'bytes':10}", *(f"{size:5}" for size in SIZES_BYTES))
    for name, curve in curves.items():
        print(f"{name:10}", *(f"{psnr:5.1f}" for psnr in curve))
    for size in (120, 512):
        encode_start = time.thread_time()
        codes = [model.codec.encode(crop, size) for crop in crops]
        decode_start = time.thread_time()
        for code in codes:
            model.codec.decode(code)
        encode_ms, decode_ms = 1000 * np.diff([encode_start, decode_start, time.thread_time()]) / len(crops)
        print(f"{size} bytes: encode {encode_ms:.1f} ms, decode {decode_ms:.1f} ms of CPU")
    if plot_path:
        plot_curves(curves, plot_path)
    if training_directory:
        training_crops = load_aligned_crops(training_directory, model)
        compare_clusterings(model, training_crops, load_aligned_crops(held_out_directory, model))


if __name__ == "__main__":
    main()
