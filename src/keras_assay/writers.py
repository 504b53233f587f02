"""On several ranks, rank 0 alone prints and writes Keras's files."""

from __future__ import annotations

import functools
import os
import shutil
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from keras.src import callbacks, tree
from keras.src.utils import file_utils, io_utils

from assay.parallel.world import world
from keras_assay.batches import in_numpy
from keras_assay.job import first_alone, is_parallel

_WRITERS = (
    callbacks.BackupAndRestore,
    callbacks.CSVLogger,
    callbacks.ModelCheckpoint,
    callbacks.RemoteMonitor,
    callbacks.TensorBoard,
)


def leave_output_to_first() -> None:
    """For each model and each `fit`, as `clear_session` forgets the setting."""
    _take_over_saving()
    if world().rank:
        io_utils.disable_interactive_logging()


@functools.cache
def _take_over_saving() -> None:
    """Keras gives a back end no hook for saving, and all its ways to save end in these three."""
    from keras.src.legacy.saving import legacy_h5_format
    from keras.src.saving import saving_lib

    saving_lib.save_model = _on_first(saving_lib.save_model)
    saving_lib.save_weights_only = _on_first(saving_lib.save_weights_only)
    legacy_h5_format.save_model_to_hdf5 = _on_first(legacy_h5_format.save_model_to_hdf5)


def take_over_downloads() -> None:
    """A script fetches its data before it makes a model, so this is for the import of Keras."""
    download = file_utils.get_file

    @functools.wraps(download)
    def shared(*args: Any, **kwargs: Any) -> Any:
        fetch = functools.partial(download, *args, **kwargs)
        if not is_parallel() or threading.current_thread() is not threading.main_thread():
            return fetch()
        path = first_alone("downloads a file", fetch)
        # Other machines may have disks of their own. Their ranks take turns, and the first of each fetches.
        for rank, lacks in enumerate(world().everyone(not os.path.exists(path))):
            if lacks:
                path = fetch() if rank == world().rank and not os.path.exists(path) else path
                world().everyone(None)
        return path

    for name, module in list(sys.modules.items()):  # many have imported it by name
        if name.partition(".")[0] == "keras" and getattr(module, "__dict__", {}).get("get_file") is download:
            vars(module)["get_file"] = shared


def _on_first(save: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(save)
    def shared(model: Any, filepath: Any, *args: Any, **kwargs: Any) -> None:
        def write(path: Any) -> None:
            save(model, path, *args, **kwargs)

        if not isinstance(filepath, str | os.PathLike):  # each rank has a stream of its own
            write(filepath)
        elif file_utils.is_remote_path(filepath):
            first_alone("saves a model", lambda: write(filepath))
        else:
            first_alone("saves a model", lambda: _write_whole(write, Path(filepath)))

    return shared


def _write_whole(write: Callable[[str], None], path: Path) -> None:
    """The old file stays until the new one is complete. Weights in shards are several files."""
    target = path.resolve()
    draft = target.with_name(f".{target.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)  # left by a job that was killed
    draft.mkdir()
    try:
        write(str(draft / path.name))
        for made in sorted(draft.iterdir(), key=lambda made: made.suffix == ".json"):  # the index comes last
            final = target if made.name == path.name else path.with_name(made.name)
            if made.is_dir() and final.is_dir():  # a model that is not zipped
                for part in made.iterdir():
                    shutil.rmtree(final / part.name, ignore_errors=True)
                    part.replace(final / part.name)
            else:
                made.replace(final)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def with_writers_on_first(given: Any) -> list[Any]:
    return [_OnFirst(x) if isinstance(x, _WRITERS) else x for x in tree.flatten(given or [])]


class _OnFirst(callbacks.Callback):
    def __init__(self, inner: Any) -> None:
        super().__init__()
        self._inner = inner

    def set_params(self, params: Any) -> None:
        self._inner.set_params(params)

    def set_model(self, model: Any) -> None:
        if isinstance(self._inner, callbacks.TensorBoard):  # which starts to write
            self._call("set_model", model)
        else:
            self._inner.set_model(model)

    def _call(self, hook: str, /, *args: Any, **kwargs: Any) -> None:
        inner = self._inner
        # A subclass may add to an epoch's logs, for the history and for later callbacks.
        logs = (kwargs.get("logs") or args[-1]) if hook == "on_epoch_end" else None

        def call() -> Any:
            getattr(inner, hook)(*args, **kwargs)
            return getattr(inner, "best", None), in_numpy(logs)

        if isinstance(inner, callbacks.BackupAndRestore) and hook == "on_train_begin":  # which only reads
            call()
            return
        best, new_logs = first_alone(f"calls {type(inner).__name__}.{hook}", call)
        if best is not None:
            inner.best = best
        if isinstance(logs, dict) and world().rank:
            logs.update(new_logs)


for _hook in vars(callbacks.Callback):
    if _hook.startswith("on_"):
        setattr(_OnFirst, _hook, functools.partialmethod(_OnFirst._call, _hook))
