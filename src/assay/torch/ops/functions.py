"""Elementary functions, and the special ones that are short formulas in them."""

from __future__ import annotations

import functools
import math
from typing import Any

from assay.lowering.formulas import apply
from assay.torch.ops.common import Lowering, aten, np
from assay.torch.ops.promotion import cast, pointwise, with_dtype
from assay.torch.ops.table import lowers
from assay.torch.ops.versions import negative_zero_has_an_angle

_SAME_NAMES = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh erf erfc hypot"
_FUNCTIONS = {
    **{name: name for name in (*_SAME_NAMES.split(), "logaddexp", "logaddexp2")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    "sigmoid": "expit",
}
for _op, _function in _FUNCTIONS.items():
    pointwise(getattr(aten, _op))(functools.partial(apply, _function))

pointwise(aten.rsqrt)(lambda x: 1 / np.sqrt(x))
pointwise(aten.deg2rad)(lambda x: x * (math.pi / 180))
pointwise(aten.rad2deg)(lambda x: x * (180 / math.pi))


@pointwise(aten.angle)
def _angle(x: Any) -> Any:
    is_negative = np.signbit(x) if negative_zero_has_an_angle() else x < 0
    return np.where(np.isnan(x), x, np.where(is_negative, cast(math.pi, x.dtype), 0))


@pointwise(aten.sinc)
def _sinc(x: Any) -> Any:
    angle = x * math.pi
    return np.where(x == 0, 1, np.sin(angle) / angle)


@pointwise(aten.special_spherical_bessel_j0)
def _spherical_bessel(x: Any) -> Any:
    return np.where(x == 0, 1, np.where(np.isinf(x), 0, np.sin(x) / x))


@lowers(aten.logit)
def _logit(node: Lowering, x: Any, eps: Any = None) -> Any:
    x = with_dtype(node, x)
    if eps is not None and eps >= 0:
        low = with_dtype(node, eps)
        high = with_dtype(node, 1 - low)
        x = np.where(x < low, low, np.where(x > high, high, x))
    return np.log(x / (1 - x))


def _weighted(x: Any, y: Any, logarithm: Any) -> Any:
    return np.where((x == 0) & ~np.isnan(y), 0, x * logarithm(y))


pointwise(aten.xlogy)(lambda x, y: _weighted(x, y, np.log))
pointwise(aten.special_xlog1py)(lambda x, y: _weighted(x, y, np.log1p))
pointwise(aten.special_entr)(lambda x: np.where(x < 0, -math.inf, _weighted(-x, x, np.log)))
