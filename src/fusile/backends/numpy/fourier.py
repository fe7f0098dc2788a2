"""NumPy rules for Fourier transforms."""

from __future__ import annotations

import numpy as np

from fusile.backends.numpy.register import computes
from fusile.ir import primitives as p

# With norm="forward" it is the forward transform that scales, so the inverse does not.
computes(p.fft)(lambda x, inverse: np.fft.ifft(x, norm="forward") if inverse else np.fft.fft(x))
computes(p.rfft)(lambda x: np.fft.rfft(x))
computes(p.irfft)(lambda x, size: np.fft.irfft(x, size, norm="forward"))
