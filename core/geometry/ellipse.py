"""A rotated ellipse."""

import cmath
import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Ellipse:
    centre: complex
    size: complex  # width + height * 1j, along the ellipse's axes
    direction: complex  # unit vector along the width

    def scale_size(self, factor: float) -> Ellipse:
        """Return the ellipse scaled by `factor` about its centre."""
        return Ellipse(self.centre, factor * self.size, self.direction)

    @property
    def bounds(self) -> tuple[complex, complex]:
        """The top-left and bottom-right corners of the axis-aligned bounding box."""
        semi_axis_x = self.direction * self.size.real / 2
        semi_axis_y = 1j * self.direction * self.size.imag / 2
        half_extent = complex(
            math.hypot(semi_axis_x.real, semi_axis_y.real), math.hypot(semi_axis_x.imag, semi_axis_y.imag)
        )
        return self.centre - half_extent, self.centre + half_extent

    def sample_outline(self, count: int) -> list[complex]:
        """Return `count` points on the outline, evenly spaced in parametric angle."""
        circle_points = (cmath.rect(0.5, math.tau * index / count) for index in range(count))
        return [
            self.centre + self.direction * complex(point.real * self.size.real, point.imag * self.size.imag)
            for point in circle_points
        ]
