import json
import os
import subprocess
import sys

import numpy as np
import pytest

import assay
from assay.cli import doctor
from assay.cli.main import main


def scale(x):
    return x * 2


def shift(x):
    return x + 1


@pytest.fixture
def command(cache_dir, capsys):
    def run(*arguments, status=0):
        assert main(["cache", *arguments]) == status
        out, err = capsys.readouterr()
        return err if status and not out else json.loads(out) if "--json" in arguments else out

    return run


def call(function, size=3, check="first"):
    assay.jit(function, strict=True, check=check)(np.ones(size))


def test_an_empty_cache(command, cache_dir):
    assert command("info", "--json") == {
        "format_version": 1,
        "folder": str(cache_dir),
        "state": "on",
        "problem": None,
        "bytes": 0,
        "limit_bytes": 2 << 30,
        "entries": {},
    }
    assert "empty" in command("list") and "Removed 0 entries" in command("clear")
    assert "has no entries" in command("why", status=1) and not cache_dir.exists()


def test_info_list_and_clear(command, cache_dir):
    for function in (scale, shift, scale):
        call(function)
    (cache_dir / "notes.txt").write_text("mine")
    entries, info = command("list", "--json")["entries"], command("info", "--json")
    assert [entry["name"] for entry in entries if entry["kind"] == "program"] == ["scale", "shift"]
    assert info["bytes"] == sum(os.path.getsize(entry["path"]) for entry in entries)
    assert (info["entries"]["program"], info["entries"]["verdict"]) == (2, 2)
    assert "program 2" in command("info") and entries[0]["digest"][:12] in command("list")
    assert command("list", "--json")["entries"] == entries  # looking is not a use
    assert command("clear", "--json")["removed"] == len(entries) and os.listdir(cache_dir) == ["notes.txt"]


def test_why_names_what_changed(command):
    call(scale)
    assert "It is the first program" in command("why")
    call(shift)
    assert "No earlier entry has this name" in command("why")
    call(scale, size=4)
    text = " ".join(command("why").split())
    assert "Changed: the traced function" in text and "was given v0: f64[3] now given v0: f64[4]" in text
    call(scale, check="off")
    call(shift, size=5)
    answer = command("why", "scale", "--json")
    (difference,) = answer["differences"]  # from the entry of its own size, which is not the latest
    assert (difference["part"], difference["before"], difference["after"]) == ("checked", "True", "False")
    assert "ASSAY_CHECK" in difference["meaning"]
    assert command("why", answer["entry"]["digest"][:10], "--json") == answer
    assert "no entry with the name or digest 'other'" in command("why", "other", status=1)


def test_damaged_entries_and_odd_names_are_shown_safely(command, cache_dir):
    def odd(x):
        return -x

    odd.__name__ = odd.__qualname__ = "[bold]\x1b[2J"
    call(scale, check="off")
    next(cache_dir.glob("assay-program-*")).write_bytes(b"rubbish")
    call(odd)
    assert "damaged" in command("list")
    assert all("[bold]\\x1b[2J" in command(name) for name in ("list", "why"))


def test_a_refused_folder(command, cache_dir, monkeypatch, capsys):
    call(scale)
    cache_dir.chmod(0o777)
    before = sorted(cache_dir.iterdir())
    assert "refused: it is writable by other users" in command("info", status=1)
    for name in ("list", "clear", "why"):
        assert "chmod 700" in command(name, status=2)
    assert sorted(cache_dir.iterdir()) == before
    monkeypatch.setattr(doctor, "TESTED_FUNCTIONS", ())
    main(["doctor", "--json"])
    assert json.loads(capsys.readouterr().out)["cache"]["state"] == "refused"


def test_doctor_names_the_cache(cache_dir, monkeypatch, capsys):
    monkeypatch.setattr(doctor, "TESTED_FUNCTIONS", ())
    monkeypatch.setenv("COLUMNS", "400")
    main(["doctor"])
    assert f"{cache_dir}: on, 0 B of 2.0 GiB used" in capsys.readouterr().out
    monkeypatch.setenv("ASSAY_CACHE_SIZE", "0")
    main(["doctor"])
    assert "off (ASSAY_CACHE_SIZE=0)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "status"),
    [([], 2), (["purge"], 2), (["info", "x"], 2), (["--help"], 0), (["why", "-h"], 0)],
)
def test_usage(arguments, status, capsys):
    with pytest.raises(SystemExit) as exit:
        main(["cache", *arguments])
    assert exit.value.code == status and "usage: assay" in "".join(capsys.readouterr())


def test_a_bad_setting_gives_no_traceback():
    arguments, environment = [sys.executable, "-m", "assay", "cache", "info"], {"ASSAY_CACHE_SIZE": "big"}
    done = subprocess.run(arguments, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 2 and done.stderr.startswith("assay: error: ASSAY_CACHE_SIZE must be")
