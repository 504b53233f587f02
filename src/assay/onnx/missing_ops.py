"""Standard ops that ONNX's reference lacks, written as it wants them. Each class has its op's name."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun

from assay.onnx.ml_ops import ML


class ZipMap(OpRun):
    op_domain = ML

    def _run(self, x: Any, classlabels_int64s: Any = None, classlabels_strings: Any = None) -> Any:  # type: ignore[override]
        labels = list(classlabels_strings or classlabels_int64s or ())
        return ([dict(zip(labels, row, strict=True)) for row in np.atleast_2d(x).tolist()],)


class CategoryMapper(OpRun):
    op_domain = ML

    def _run(self, x: Any, **given: Any) -> Any:  # type: ignore[override]
        numbers, strings = given["cats_int64s"], given["cats_strings"]
        if x.dtype.kind == "i":
            table, default, dtype = dict(zip(numbers, strings, strict=True)), given["default_string"], "O"
        else:
            table, default, dtype = dict(zip(strings, numbers, strict=True)), given["default_int64"], "i8"
        return (np.array([table.get(key, default) for key in x.ravel().tolist()], dtype).reshape(x.shape),)


class CastMap(OpRun):
    op_domain = ML

    def _run(self, x: Any, cast_to: str, map_form: str, max_map: int) -> Any:  # type: ignore[override]
        def text(item: Any) -> str:
            return item if isinstance(item, str) else f"{item:f}"

        def whole(item: Any) -> int:
            return int(item if isinstance(item, str) and item.lstrip("-").isdigit() else float(item))

        forms = {"TO_FLOAT": (float, "f4", 0), "TO_INT64": (whole, "i8", 0), "TO_STRING": (text, "O", "0.f")}
        convert, dtype, absent = forms[cast_to]
        keys = sorted(x) if map_form == "DENSE" else range(max_map)
        return (np.array([[convert(x[key]) if key in x else absent for key in keys]], dtype),)


class MaxRoiPool(OpRun):
    def _run(self, x: Any, rois: Any, pooled_shape: Any, spatial_scale: float) -> Any:  # type: ignore[override]
        def bins(first: float, last: float, count: int) -> list[slice]:
            start, stop = (int(math.copysign(math.floor(abs(n) + 0.5), n)) for n in (first, last))
            edges = np.arange(count + 1, dtype="f4") * (
                np.float32(max(stop - start + 1, 1)) / np.float32(count)
            )
            lows, highs = (
                np.maximum(start + ends.astype(int), 0) for ends in (np.floor(edges), np.ceil(edges))
            )
            return list(map(slice, lows[:-1], highs[1:]))

        result = np.zeros((len(rois), x.shape[1], *pooled_shape), x.dtype)
        for pooled, roi in zip(result, rois, strict=True):
            if not 0 <= roi[0] < len(x):
                raise IndexError(f"a region is in image {roi[0]:g}, of {len(x)}")
            left, top, right, bottom = roi[1:] * np.float32(spatial_scale)
            for i, rows in enumerate(bins(top, bottom, pooled_shape[0])):
                for j, columns in enumerate(bins(left, right, pooled_shape[1])):
                    if (window := x[int(roi[0]), :, rows, columns]).size:
                        pooled[:, i, j] = window.max((1, 2))
        return (result,)


MISSING_OPS: list[type[OpRun]] = [ZipMap, CategoryMapper, CastMap, MaxRoiPool]
