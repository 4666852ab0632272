import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"


def test_the_tutorial_prints_what_it_says_it_does(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, printed = {}, ""
    for language, block in re.findall(r"(?ms)^```(python|text)\n(.*?)^```", PAGE.read_text()):
        if language == "python":
            exec(block, names)
            printed = capsys.readouterr().out
        else:
            parts = [part.strip() for line in block.splitlines() for part in line.split("...")]
            assert [part for part in parts if part not in printed] == []
    assert names["poor"].bytes_received > 8 * names["good"].bytes_received
