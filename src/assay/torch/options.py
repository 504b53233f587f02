"""What `torch.compile` passes on as `mode` and `options`."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from typing import Any, NamedTuple

from assay import config
from assay.errors import error

# Whether each tunes.
_MODES = {
    "default": False,
    "lite": False,
    "reduce-overhead": False,
    "max-autotune": True,
    "max-autotune-no-cudagraphs": True,
}


class Options(NamedTuple):
    freeze: bool = False
    check: str = "first"
    tune: bool = False
    strict: bool = False


def read_options(mode: str | None, given: Mapping[str, Any] | None) -> Options:
    if mode is not None and mode not in _MODES:
        raise error(ValueError, f"mode must be one of {', '.join(map(repr, _MODES))}, not {mode!r}")
    chosen: dict[str, Any] = {"tune": _MODES[mode or "default"], "check": None, **(given or {})}
    for name, value in chosen.items():
        if name not in Options._fields:
            near = difflib.get_close_matches(str(name), Options._fields, 1)
            advice = f"did you mean {near[0]!r}?" if near else f"it takes {', '.join(Options._fields)}"
            raise error(ValueError, f"the back end has no option {name!r}; {advice}")
        if name == "check" and value not in (None, "first", "always", "off"):
            raise error(ValueError, f"the option check must be 'first', 'always' or 'off', not {value!r}")
        if name != "check" and value not in (True, False):
            raise error(TypeError, f"the option {name} must be True or False, not {value!r}")
    check = config.check_mode(chosen.pop("check"))
    return Options(check=check, **{name: bool(value) for name, value in chosen.items()})
