"""Express a colour space as an ICC profile, which is the only input that Pillow's binding of LittleCMS accepts."""

import struct

import numpy as np

from facespace.core.arrays import Float64Array

type Chromaticities = tuple[float, ...]  # CIE (x, y) of white, red, green and blue, flattened as in PNG's cHRM

CURVE_INPUTS = np.linspace(0, 1, 256)  # the encoded values at which a profile's tone curve is sampled

_D50_XYZ = np.array([0.9642, 1, 0.8249])  # white point of the profile connection space
_BRADFORD_MATRIX = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])
_HEADER_BYTES = 128
_VERSION = 0x02400000


def build_profile(linear_values: Float64Array, chromaticities: Chromaticities | None) -> bytes:
    """Return a matrix/TRC profile (ICC.1, annex F), or a greyscale profile if `chromaticities` is None.

    `linear_values` holds the linear light, from 0 to 1, at each of `CURVE_INPUTS`.
    """
    samples = np.rint(65535 * linear_values.clip(0, 1)).astype(">u2")
    curve = struct.pack(">4s4xI", b"curv", len(samples)) + samples.tobytes()
    tags = {b"wtpt": b"XYZ \0\0\0\0" + _pack_fixed_point(_D50_XYZ)}
    if chromaticities is None:
        tags[b"kTRC"] = curve
    else:
        for channel, colourant in zip((b"r", b"g", b"b"), _compute_colourants(chromaticities).T, strict=True):
            tags[channel + b"XYZ"] = b"XYZ \0\0\0\0" + _pack_fixed_point(colourant)
            tags[channel + b"TRC"] = curve
    tag_table = struct.pack(">I", len(tags))
    offset = _HEADER_BYTES + 4 + 12 * len(tags)
    for signature, data in tags.items():
        tag_table += struct.pack(">4sII", signature, offset, len(data))
        offset += len(data)
    colour_model = b"GRAY" if chromaticities is None else b"RGB "
    header = struct.pack(">I4xI4s4s4s12x4s28x", offset, _VERSION, b"mntr", colour_model, b"XYZ ", b"acsp")
    return (header + _pack_fixed_point(_D50_XYZ)).ljust(_HEADER_BYTES, b"\0") + tag_table + b"".join(tags.values())


def _compute_colourants(chromaticities: Chromaticities) -> Float64Array:
    """Return the (3, 3) matrix from linear RGB to XYZ, adapted to D50. Raise `ValueError` if it is degenerate."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    if y[0] <= 0:
        raise ValueError("the white point has no luminance")
    xyz = np.array([x, y, 1 - x - y])
    white = xyz[:, 0] / y[0]
    rgb_to_xyz = xyz[:, 1:] * np.linalg.solve(xyz[:, 1:], white)
    cone_gains = (_BRADFORD_MATRIX @ _D50_XYZ) / (_BRADFORD_MATRIX @ white)
    return np.asarray(np.linalg.inv(_BRADFORD_MATRIX) @ np.diag(cone_gains) @ _BRADFORD_MATRIX @ rgb_to_xyz)


def _pack_fixed_point(values: Float64Array) -> bytes:
    return np.asarray(np.rint(65536 * values.clip(-32767, 32767)), ">i4").tobytes()
