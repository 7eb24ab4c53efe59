"""Synthetic occlusions (stickers). They are drawn with Pillow, independently of the occlusion training code."""

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFont

from facespace.core.geometry.pyramid import Pyramid
from facespace.core.locate.locator import SearchParameters

_FACE_SIDE_PX = 200  # Side of the face square on the overlay, which is 4 face squares wide.


def _to_pixel_box(x, y, half_width, half_height):
    """Convert a centre and half-sizes, in face squares, to (left, top, right, bottom) in overlay pixels."""
    edges = (x - half_width, y - half_height, x + half_width, y + half_height)
    return [round(_FACE_SIDE_PX * (2 + edge)) for edge in edges]


def _draw_smiley(overlay, draw):
    draw.ellipse(_to_pixel_box(0, 0.25, 0.22, 0.22), "gold", "black", 3)
    for sign in (-1, 1):
        draw.ellipse(_to_pixel_box(0.08 * sign, 0.19, 0.025, 0.035), "black")
    draw.arc(_to_pixel_box(0, 0.27, 0.13, 0.11), 10, 170, "black", 5)


def _draw_label(overlay, draw):
    draw.rectangle(_to_pixel_box(0, 0.26, 0.3, 0.1), "white")
    draw.text(_to_pixel_box(0, 0.26, 0, 0)[:2], "HELLO", "black", ImageFont.load_default(34), "mm")


def _make_image_sticker(load_pixels, *box):
    def paste_image(overlay, draw):
        left, top, right, bottom = _to_pixel_box(*box)
        overlay.paste(Image.fromarray(load_pixels()).resize((right - left, bottom - top)), (left, top))

    return paste_image


def _draw_mask(overlay, draw):
    outline = [(-0.45, 0), (0, -0.06), (0.45, 0), (0.38, 0.4), (0, 0.58), (-0.38, 0.4)]
    draw.polygon([tuple(_to_pixel_box(x, y, 0, 0)[:2]) for x, y in outline], "lightskyblue")
    for y in (0.12, 0.23, 0.34):
        draw.line(_to_pixel_box(0, y, 0.33, 0), "steelblue", 3)


def _draw_sunglasses(overlay, draw):
    for sign in (-1, 1):
        draw.rounded_rectangle(_to_pixel_box(0.21 * sign, -0.16, 0.17, 0.11), 16, "#151515")
    draw.line(_to_pixel_box(0, -0.21, 0.48, 0), "black", 6)


def _make_circular_cutout(radius):
    def draw_cutout(overlay, draw):
        draw.rectangle(_to_pixel_box(0, 0, 2, 2), "white")
        draw.ellipse(_to_pixel_box(0, 0, radius, radius), (0, 0, 0, 0))

    return draw_cutout


STICKERS = {
    "smiley on the mouth": (_draw_smiley,),
    "label on the mouth": (_draw_label,),
    "skin-toned patch": (lambda overlay, draw: draw.ellipse(_to_pixel_box(0, 0.25, 0.24, 0.15), "tan"),),
    "photo of a cat": (_make_image_sticker(skimage.data.chelsea, 0, 0.22, 0.27, 0.2),),
    "photo of a mouth": (_make_image_sticker(lambda: skimage.data.astronaut()[130:162, 195:251], 0, 0.26, 0.26, 0.15),),
    "logo on one eye": (_make_image_sticker(lambda: skimage.data.logo()[..., :3], -0.2, -0.17, 0.16, 0.16),),
    "mask": (_draw_mask,),
    "sunglasses": (_draw_sunglasses,),
    "mask and sunglasses": (_draw_mask, _draw_sunglasses),
    "round avatar": (_make_circular_cutout(0.65),),
    "tight round cut-out": (_make_circular_cutout(0.45),),
}


def apply_sticker(name, grey_image, locator):
    """Return a copy of `grey_image`, a uint8 (height, width) array, with STICKERS[name] drawn on its first face."""
    pose = locator.locate(Pyramid.from_images([grey_image]), SearchParameters())[0].pose
    overlay = Image.new("RGBA", (4 * _FACE_SIDE_PX, 4 * _FACE_SIDE_PX))
    for draw_sticker in STICKERS[name]:
        draw_sticker(overlay, ImageDraw.Draw(overlay))
    side = round(4 * pose.scale)
    overlay = overlay.resize((side, side), Image.Resampling.BOX).rotate(pose.angle, Image.Resampling.BILINEAR)
    image = Image.fromarray(grey_image.copy())  # `fromarray` shares the memory of a writable array.
    image.paste(overlay, (round(pose.x - side / 2), round(pose.y - side / 2)), overlay)
    return np.asarray(image)
