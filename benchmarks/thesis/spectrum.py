"""The eigenvalue spectrum of a set of faces (thesis 2.2, 8.2), and reconstructions by eigenface count (3.3, 3.4)."""

from pathlib import Path

import numpy as np
import skimage.data
from matplotlib import cbook
from matplotlib.figure import Figure
from PIL import Image

from benchmarks.thesis.faces import load_face_crops
from benchmarks.thesis.plotting import save_figure
from facespace.core.eigen.eigenfaces import Eigenfaces
from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.locator import SearchParameters
from facespace.models.model_file import DEFAULT_MODEL_PATH, read_model

_PRINTED_COMPONENT_COUNTS = (10, 20, 40, 100)
_PLOTTED_COMPONENT_COUNTS = (10, 20, 40, 128)


def run_experiment(data_directory: Path, output_directory: Path) -> None:
    training_crops = load_face_crops(data_directory / "train/lfw", 351)
    small_model = Eigenfaces.fit(training_crops[:105], 105)
    large_model = Eigenfaces.fit(training_crops, 351)
    singular_value_ratio = np.sqrt(small_model.variances[19] / small_model.variances[0])
    count_for_95, count_for_97 = (
        np.searchsorted(large_model.variances.cumsum(), fraction * large_model.total_variance) + 1
        for fraction in (0.95, 0.97)
    )
    print(f"105 faces, variance in 20 eigenfaces: {small_model.compute_explained_variance(20):.1%} (thesis: adequate)")
    print(f"  20th singular value over the first: {singular_value_ratio:.2f} (near zero)")
    print(f"351 faces, eigenfaces for 95% and 97%: {count_for_95} and {count_for_97} (almost 40, and 60)")
    print(f"  variance in 200 eigenfaces: {large_model.compute_explained_variance(200):.1%} (over 99.7%)")

    print(
        f"RMS error in grey levels with {_PRINTED_COMPONENT_COUNTS} of the 105 faces' eigenfaces"
        " (thesis: little gain past 20)"
    )
    evaluation_sets = {
        "training images": training_crops[:105],
        "same people, new images": load_face_crops(data_directory / "train/lfw", 105, 1),
        "other people": load_face_crops(data_directory / "dev/lfw", 200),
    }
    for name, crops in evaluation_sets.items():
        rms_errors = (
            np.sqrt(np.mean(small_model.project(crops, component_count)[1] ** 2)) / small_model.side
            for component_count in _PRINTED_COMPONENT_COUNTS
        )
        print(f"  {name:24}", *(f"{error:5.1f}" for error in rms_errors))
    save_figure(_plot_spectra(small_model, large_model), output_directory / "spectrum.svg")
    save_figure(_plot_reconstructions(), output_directory / "reconstructions.svg")


def _plot_spectra(small_model: Eigenfaces, large_model: Eigenfaces) -> Figure:
    figure = Figure(figsize=(8, 3), layout="tight")
    spectrum_axes, variance_axes = figure.subplots(1, 2)
    singular_values = np.sqrt(small_model.variances / small_model.total_variance)
    spectrum_axes.plot(np.arange(small_model.component_count) + 1, singular_values)
    spectrum_axes.axvline(20, color="C1", linestyle="--", label="thesis: near zero from here")
    spectrum_axes.set(title="105 faces", xlabel="eigenface", ylabel="singular value", ylim=0)
    explained_percentages = 100 * large_model.variances.cumsum() / large_model.total_variance
    variance_axes.plot(np.arange(large_model.component_count) + 1, explained_percentages, label="ours")
    variance_axes.plot([40, 60, 200], [95, 97, 99.7], "o", label="thesis")
    variance_axes.set(title="351 faces", xlabel="eigenfaces", ylabel="% of variance")
    spectrum_axes.legend()
    variance_axes.legend()
    return figure


def _plot_reconstructions() -> Figure:
    """Plot the default model's reconstructions of two faces and a cup, none of which is in its training set."""
    model = read_model(DEFAULT_MODEL_PATH)
    eigenfaces = model.eigenfaces
    side = eigenfaces.side
    crops = []
    with Image.open(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)) as hopper:
        for image in (Image.fromarray(skimage.data.astronaut()), hopper):
            pyramid = Pyramid.from_images([np.asarray(image.convert("L"))])
            pose = model.locator.locate(pyramid, SearchParameters())[0].pose
            crops.append(pyramid.extract_aligned_crops(np.array([[pose.centre, pose.scale_rotation]]), side)[0])
    cup = Image.fromarray(skimage.data.coffee()).convert("L").resize((side, side), box=(90, 0, 490, 400))
    crops.append(np.asarray(cup))
    rows = []
    for crop in crops:
        coefficient_sets = (eigenfaces.project(crop[None], count)[0][0] for count in _PLOTTED_COMPONENT_COUNTS)
        rows.append([crop, *map(eigenfaces.reconstruct, coefficient_sets)])
    figure = Figure(figsize=(6, 3.9), layout="tight")
    axes = figure.subplots()
    axes.imshow(np.block(rows), cmap="gray", vmin=0, vmax=255, interpolation="none")
    labels = ["photo", *(f"{count} eigenfaces" for count in _PLOTTED_COMPONENT_COUNTS)]
    axes.set_xticks(side * (np.arange(len(labels)) + 0.5), labels)
    axes.set_yticks([])
    return figure
