"""The mean face and the eigenfaces of a model, as PNG images."""

from facespace.app.errors import RequestError
from facespace.app.imaging.render import encode_image
from facespace.app.library.operations import render_aligned_crop
from facespace.models.model import Model


def render_mean_face(model: Model) -> bytes:
    return encode_image(render_aligned_crop(model, model.eigenfaces.mean), "png")


def render_eigenface(model: Model, index: int) -> bytes:
    """Render eigenface `index`. Zero maps to mid-grey, and the largest magnitude to white or black."""
    eigenfaces = model.eigenfaces
    if index >= eigenfaces.component_count:
        raise RequestError(
            "no_such_eigenface", f"the model has {eigenfaces.component_count} eigenfaces, numbered from 0"
        )
    values = eigenfaces.basis[index].reshape(eigenfaces.mean.shape)
    return encode_image(render_aligned_crop(model, 127.5 * (1 + values / abs(values).max())), "png")
