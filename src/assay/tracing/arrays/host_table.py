"""What is known of the functions that run as host calls. One that is not listed is untraceable.

A listed function is pure, unless it `updates` an argument, and its results' dtypes and ranks follow from
those of its arguments. That rules out `linalg.eig`, `roots`, `emath`, callbacks and all input and output.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

# How the results' shapes follow:
#   fixed    from the shapes of the arguments, which are held to the example's
#   same     it is that of the first argument
#   reduced  it is that of the first argument without `axis`
#   data     from the data
Sizing = Literal["fixed", "same", "reduced", "data"]


class Traits(NamedTuple):
    sizing: Sizing = "fixed"
    # So many leading arguments are plain data. An integer among the others may be an axis, a count or a
    # shape, and so must be known while tracing, unless the function is `resized` by it.
    data_arguments: int = 1
    resized: bool = False
    updates: bool = False  # its first argument
    may_view: bool = False  # a result may be a view of an argument


def _names(text: str) -> frozenset[str]:
    return frozenset(f"numpy.{name}" for name in text.split())


_GROUPS: list[tuple[str, Traits]] = [
    (
        """sort argsort partition argpartition sort_complex roll nan_to_num angle sinc i0 unwrap isneginf
        isposinf fix isreal iscomplex nancumsum nancumprod cumsum cumprod accumulate round around astype
        linalg.inv linalg.cholesky fft.fftshift fft.ifftshift scipy.special.softmax
        scipy.special.log_softmax""",
        Traits("same"),
    ),
    ("isclose isin clip", Traits("same", 3)),
    (
        """sum prod max min amax amin any all mean var std argmax argmin ptp median count_nonzero nansum
        nanprod nanmax nanmin nanmean nanvar nanstd nanmedian nanargmax nanargmin linalg.norm
        scipy.special.logsumexp""",
        Traits("reduced"),
    ),
    (
        """tile pad triu tril trace diff ediff1d gradient cov corrcoef diagflat vander packbits unpackbits
        resize concatenate stack hstack vstack dstack column_stack block average trapezoid
        cumulative_sum cumulative_prod lexsort unravel_index ravel_multi_index flatten copy reduce
        histogram histogram_bin_edges zeros_like ones_like empty_like full_like linalg.det
        linalg.slogdet linalg.pinv linalg.qr linalg.svd linalg.svdvals linalg.eigh linalg.eigvalsh
        linalg.cond linalg.matrix_rank linalg.matrix_norm linalg.vector_norm linalg.trace linalg.multi_dot
        fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2
        fft.fftn fft.ifftn fft.rfftn fft.irfftn""",
        Traits(),
    ),
    (
        """take take_along_axis searchsorted digitize choose append cross kron convolve correlate polyval
        dot vdot inner outer tensordot percentile quantile nanpercentile nanquantile linspace logspace
        geomspace reduceat linalg.solve linalg.cross linalg.outer linalg.tensordot linalg.vecdot""",
        Traits("fixed", 2),
    ),
    ("interp select", Traits("fixed", 3)),
    ("einsum meshgrid __call__", Traits("fixed", 64)),
    ("broadcast_arrays", Traits("fixed", 64, may_view=True)),
    ("repeat delete insert", Traits(resized=True)),
    (
        """reshape ravel squeeze diag diagonal rot90 fliplr flipud flip rollaxis split array_split hsplit
        vsplit dsplit unstack broadcast_to linalg.diagonal linalg.matrix_power
        lib.stride_tricks.sliding_window_view""",
        Traits(may_view=True),
    ),
    ("real imag", Traits("same", may_view=True)),
    (
        """nonzero flatnonzero argwhere unique unique_values unique_counts unique_inverse unique_all""",
        Traits("data"),
    ),
    ("bincount compress extract intersect1d union1d setdiff1d setxor1d linalg.lstsq", Traits("data", 2)),
    ("where", Traits("data", 3)),
    ("trim_zeros", Traits("data", may_view=True)),
    ("put place putmask put_along_axis fill_diagonal at", Traits("fixed", 3, updates=True)),
    ("copyto ndarray.sort ndarray.partition", Traits("fixed", 2, updates=True)),
    (
        """eye identity tri indices tril_indices triu_indices diag_indices hanning hamming blackman
        bartlett kaiser arange fft.fftfreq fft.rfftfreq ix_ zeros ones empty full""",
        Traits("fixed", 0),
    ),
]
_TRAITS = {name: traits for names, traits in _GROUPS for name in names.split()}

# These give Python values. They can run only if no argument depends on an array's data.
CONSTANT_ONLY = _names("allclose array_equal array_equiv broadcast_shapes min_scalar_type binary_repr")

# These look at nothing but their arguments' dtypes and types.
DTYPE_ONLY = _names(
    """result_type promote_types can_cast issubdtype isdtype iscomplexobj isrealobj isscalar iterable
    common_type"""
)


def traits_of(title: str) -> Traits | None:
    """For a name such as "numpy.linalg.inv". A method is like the function of its name, unless listed."""
    name = title.removeprefix("numpy.")
    if name == "ndarray.resize":  # unlike the function, it changes the array's shape in place
        return None
    return _TRAITS.get(name) or _TRAITS.get(name.removeprefix("ndarray.").removeprefix("ufunc."))
