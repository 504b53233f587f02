import runpy
from pathlib import Path

import pytest


@pytest.mark.full
def test_each_question_finds_its_sentence(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "sentence_search.py"), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines[1:6:2]] == ["Knead", "A", "Tomatoes"]
    assert "compiler" in lines[3]
    assert float(lines[-1].split()[-1]) < 1e-5
