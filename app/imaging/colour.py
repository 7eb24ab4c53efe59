"""Read the colour space that a file declares, and convert pixels from it to sRGB with LittleCMS."""

import contextlib
import io
import itertools
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageCms

from facespace.app.imaging import boxes, containers
from facespace.app.imaging.icc import CURVE_INPUTS, Chromaticities, build_profile
from facespace.core.arrays import Float64Array

_D65 = (0.3127, 0.3290)
_SRGB_CHROMATICITIES = (*_D65, 0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
_P3_PRIMARIES = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06)
# Keyed by ColourPrimaries of ITU-T H.273, table 2. Every other code is treated as sRGB.
_CHROMATICITIES_BY_CODE = {
    4: (0.310, 0.316, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),  # BT.470 System M
    5: (*_D65, 0.64, 0.33, 0.29, 0.60, 0.15, 0.06),  # BT.601, 625 lines
    6: (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),  # BT.601, 525 lines
    7: (*_D65, 0.63, 0.34, 0.31, 0.595, 0.155, 0.07),  # SMPTE 240M
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),  # BT.2020
    11: (0.314, 0.351, *_P3_PRIMARIES),  # DCI-P3
    12: (*_D65, *_P3_PRIMARIES),  # Display P3
}
# TransferCharacteristics of H.273, table 3. Every other code, including BT.709's, is treated as sRGB.
_EXPONENTS_BY_TRANSFER_CODE = {4: 2.2, 5: 2.8, 8: 1.0, 17: 2.6}
_SRGB_TRANSFER_CODE = 13
_PQ_TRANSFER_CODE = 16
_HLG_TRANSFER_CODE = 18
_SRGB_GAMMA_RANGE = (0.44, 0.47)  # Encoders write a gAMA of about 1 / 2.2 to mean sRGB.
_REFERENCE_WHITE_NITS = 203  # luminance of diffuse white in HDR (ITU-R BT.2408)
_TONE_MAP_KNEE = 0.75  # fraction of reference white above which HDR highlights are compressed

_GREY_MODES = ("1", "L", "LA", "La", "I", "F")
_MODES_BY_COLOUR_MODEL = {b"GRAY": "L", b"RGB ": "RGB", b"CMYK": "CMYK"}
_PROBE_COLOURS = bytes(itertools.chain(*itertools.product((0, 8, 20, 48, 96, 160, 224, 255), repeat=3)))


@dataclass(frozen=True)
class SrgbConverter:
    """Converts an 8-bit image from the colour space of the ICC `profile` to a new sRGB image, in mode L or RGB."""

    profile: bytes
    convert: Callable[[Image.Image], Image.Image]
    preserves_greys: bool = False  # True if only the primaries differ from sRGB's, as in Display P3.

    def __call__(self, image: Image.Image) -> Image.Image:
        return self.convert(image)


def build_srgb_converter(mode: str, info: Mapping[Any, Any], content: bytes) -> SrgbConverter | None:
    """Return the converter for a frame with `mode` and `info`, from the file `content`, which may be empty.

    Return None if the frame is within 1 level of sRGB, or if its colour space is corrupt or does not fit `mode`.
    """
    input_mode = "L" if mode.partition(";")[0] in _GREY_MODES else mode if mode in ("CMYK", "LAB") else "RGB"
    with contextlib.suppress(ImageCms.PyCMSError, ValueError, struct.error):
        profile = _read_profile(info, content, is_grey=input_mode == "L")
        if profile and _MODES_BY_COLOUR_MODEL.get(profile[16:20]) == input_mode:
            return _build_profile_converter(profile, input_mode)
    return None


def _build_profile_converter(profile: bytes, input_mode: str) -> SrgbConverter | None:
    # For greyscale, the optimiser would interpolate a coarse table, which is inaccurate near black.
    flags = ImageCms.Flags.NOOPTIMIZE if input_mode == "L" else ImageCms.Flags.NONE
    srgb_profile = ImageCms.createProfile("sRGB")
    transform = ImageCms.buildTransform(io.BytesIO(profile), srgb_profile, input_mode, "RGB", flags=flags)
    ramp = Image.frombytes("L", (256, 1), bytes(range(256)))

    def convert(image: Image.Image) -> Image.Image:
        return transform.apply(image if image.mode == input_mode else image.convert(input_mode))

    converted_ramp = convert(ramp).convert("L")
    preserves_greys = input_mode != "CMYK" and _are_nearly_equal(ramp, converted_ramp)
    if input_mode == "L":
        table = list(converted_ramp.tobytes())
        return None if preserves_greys else SrgbConverter(profile, lambda image: image.convert("L").point(table))
    probe = Image.frombytes("RGB", (len(_PROBE_COLOURS) // 3, 1), _PROBE_COLOURS)
    if preserves_greys and _are_nearly_equal(probe, convert(probe)):
        return None
    return SrgbConverter(profile, convert, preserves_greys)


def _are_nearly_equal(image: Image.Image, other: Image.Image) -> bool:
    return bool(np.abs(np.asarray(image, np.int16) - np.asarray(other)).max() <= 1)


def _read_profile(info: Mapping[Any, Any], content: bytes, *, is_grey: bool) -> bytes | None:
    """Return the embedded ICC profile, or one that is equivalent to the other colour metadata, or None if untagged."""
    if content.startswith(containers.PNG_SIGNATURE):  # cICP has precedence over iCCP, sRGB and gAMA, in that order.
        for chunk_type, start, _ in containers.iterate_png_chunks(content):
            if chunk_type == b"cICP":
                primaries, transfer, _, is_full_range = struct.unpack_from("4B", content, start + 8)
                values = CURVE_INPUTS if is_full_range else ((255 * CURVE_INPUTS - 16) / 219).clip(0, 1)
                return _build_cicp_profile(primaries, transfer, values, is_grey=is_grey)
            if chunk_type == b"IDAT":
                break
    if isinstance(profile := info.get("icc_profile"), bytes):
        return profile
    if nclx := info.get("nclx_profile"):
        return _build_cicp_profile(nclx["color_primaries"], nclx["transfer_characteristics"], is_grey=is_grey)
    if content[4:8] == b"ftyp":
        for box in boxes.read_primary_properties(content):
            if box.name == b"colr" and box.payload.startswith(b"nclx"):
                primaries, transfer = struct.unpack_from(">HH", box.payload, 4)
                return _build_cicp_profile(primaries, transfer, is_grey=is_grey)
    if content[4:8] == b"jP  ":
        colour_box = boxes.find_box(content, b"jp2h").open_payload().find_box(b"colr").payload
        return colour_box[3:] if colour_box[:1] in (b"\2", b"\3") else None  # Methods 2 and 3 embed a profile.
    if "srgb" not in info and info.keys() & {"gamma", "chromaticity"}:
        gamma = info.get("gamma")
        if not gamma or _SRGB_GAMMA_RANGE[0] <= gamma <= _SRGB_GAMMA_RANGE[1]:
            linear_values = _to_linear_light(CURVE_INPUTS, _SRGB_TRANSFER_CODE)
        else:
            linear_values = CURVE_INPUTS ** (1 / gamma)
        return build_profile(linear_values, None if is_grey else info.get("chromaticity", _SRGB_CHROMATICITIES))
    return None


def _build_cicp_profile(primaries: int, transfer: int, values: Float64Array = CURVE_INPUTS, *, is_grey: bool) -> bytes:
    """Return the profile for the H.273 codes `primaries` and `transfer`. `values` is the signal at each 8-bit level."""
    chromaticities: Chromaticities = _CHROMATICITIES_BY_CODE.get(primaries, _SRGB_CHROMATICITIES)
    return build_profile(_to_linear_light(values, transfer), None if is_grey else chromaticities)


def _to_linear_light(values: Float64Array, transfer: int) -> Float64Array:
    """Convert the signal `values` to display light from 0 to 1. The HDR equations are those of ITU-R BT.2100."""
    if transfer == _PQ_TRANSFER_CODE:
        powers = values ** (32 / 2523)
        ratios = np.maximum(powers - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * powers)
        return _tone_map_luminance(10_000 * ratios ** (8192 / 1305))
    if transfer == _HLG_TRANSFER_CODE:
        scene_light = np.where(values <= 0.5, values**2 / 3, (np.exp((values - 0.55991) / 0.178833) + 0.284669) / 12)
        return _tone_map_luminance(1000 * scene_light**1.2)  # The OOTF of a 1000-nit display, applied per channel.
    if transfer in _EXPONENTS_BY_TRANSFER_CODE:
        return np.asarray(values ** _EXPONENTS_BY_TRANSFER_CODE[transfer])
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def _tone_map_luminance(nits: Float64Array) -> Float64Array:
    """Map `nits` to 0..1: linearly up to `_TONE_MAP_KNEE`, and with a Reinhard curve of equal slope above it."""
    relative_luminance = nits / _REFERENCE_WHITE_NITS
    excess = np.maximum(relative_luminance - _TONE_MAP_KNEE, 0)
    return np.asarray(np.minimum(relative_luminance, _TONE_MAP_KNEE) + excess / (1 + excess / (1 - _TONE_MAP_KNEE)))
