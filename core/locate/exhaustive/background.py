"""The background model, which is the denominator of the likelihood ratio in the exhaustive search.

The model is not trained. It is a mixture of zero-mean Gaussians that describes noise with the power-law spectrum of
natural images. One component is isotropic; each of the others is elongated along one orientation, to model edges.
"""

from dataclasses import dataclass

import numpy as np

from facespace.core.arrays import Float32Array, Float64Array

_SPECTRAL_EXPONENT = 3.0  # power is proportional to frequency ** -_SPECTRAL_EXPONENT
_ORIENTATION_COUNT = 6
_ANISOTROPY = 1.7  # frequency scale factor along an orientation; the perpendicular factor is its reciprocal


@dataclass(frozen=True)
class BackgroundModel:
    # Shape (components, n, n). The determinants are equal, so the nearest component has the highest likelihood.
    whitening_matrices: Float32Array

    @classmethod
    def from_kernels(cls, kernels: Float32Array, taper: Float64Array) -> BackgroundModel:
        """Model the responses of zero-sum `kernels` (n, side, side) to background windows.

        The windows are multiplied by `taper` (side, side) and normalised to unit variance.
        """
        fft_size = 2 * len(taper)
        taper_energy = np.square(taper).sum()
        spectra = np.fft.fft2(np.concatenate([kernels, [taper**2]]), (fft_size, fft_size))
        spectra = spectra.reshape(len(kernels) + 1, -1)[:, 1:]
        frequencies = np.add.outer(1j * np.fft.fftfreq(fft_size), np.fft.fftfreq(fft_size)).ravel()[1:]
        rotated = frequencies * np.exp(1j * np.pi / _ORIENTATION_COUNT * np.arange(_ORIENTATION_COUNT))[:, None]
        radii = np.vstack([abs(frequencies), np.hypot(rotated.real * _ANISOTROPY, rotated.imag / _ANISOTROPY)])
        powers = radii**-_SPECTRAL_EXPONENT
        powers[0] *= taper.size / (powers[0] @ (taper_energy - abs(spectra[-1]) ** 2 / taper_energy))
        # The real-valued Hartley transform is sufficient, because the power spectra are symmetric.
        hartley_spectra = spectra[:-1].real + spectra[:-1].imag
        covariances = np.array([(hartley_spectra * power) @ hartley_spectra.T for power in powers])
        cholesky_factors = np.linalg.cholesky(covariances)
        scales = np.exp(np.log(cholesky_factors.diagonal(axis1=1, axis2=2)).mean(axis=1))
        return cls(np.linalg.inv(cholesky_factors * (scales[0] / scales)[:, None, None]).astype(np.float32))

    def compute_distances(self, coefficients: Float32Array) -> Float32Array:
        """Return the squared Mahalanobis distance of each window to its nearest mixture component.

        `coefficients` has shape (n, windows).
        """
        whitened = self.whitening_matrices @ coefficients
        return np.asarray(np.einsum("gnw,gnw->gw", whitened, whitened).min(axis=0))
