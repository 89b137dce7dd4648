import subprocess
import sys

import pytest

from kernel import check

RESOLVED = 'CONFIG_A=y\nCONFIG_B=m\n# CONFIG_C is not set\nCONFIG_NAME="a b"\n'


def run(folder, *fragments):
    (folder / "config").write_text(RESOLVED)
    files = [folder / f"{number}-part{number}.config" for number in range(len(fragments))]
    for file, text in zip(files, fragments, strict=True):
        file.write_text(text)
    return subprocess.run([sys.executable, check.__file__, folder / "config", *files], capture_output=True, text=True)


@pytest.mark.parametrize(
    "fragment", [RESOLVED, "CONFIG_C=n\n", "CONFIG_GONE=n\n", "# CONFIG_GONE is not set\n", "\n# CONFIG_A=n, once\n"]
)
def test_what_took_passes(fragment, tmp_path):
    result = run(tmp_path, fragment)
    assert (result.returncode, result.stderr) == (0, "")


def test_each_symbol_that_did_not_take_is_named_with_both_values(tmp_path):
    result = run(tmp_path, "# CONFIG_A is not set\nCONFIG_B=y\n", 'CONFIG_C=m\nCONFIG_GONE=y\nCONFIG_NAME="a"\n')
    assert result.returncode == 1
    assert result.stderr.splitlines()[1:-1] == [
        "CONFIG_A: part0.config wants n, and it is y",
        "CONFIG_B: part0.config wants y, and it is m",
        "CONFIG_C: part1.config wants m, and it is n",
        "CONFIG_GONE: part1.config wants y, and it is absent",
        'CONFIG_NAME: part1.config wants "a", and it is "a b"',
    ]


def test_a_later_fragment_overrides_an_earlier_one(tmp_path):
    assert run(tmp_path, "CONFIG_B=y\n", "CONFIG_B=m\n").returncode == 0
    assert run(tmp_path, "CONFIG_B=m\n", "CONFIG_B=y\n").returncode == 1


@pytest.mark.parametrize("line", ["A=y", "CONFIG_A", "CONFIG_A="])
def test_a_line_that_is_no_setting_is_refused(line, tmp_path):
    result = run(tmp_path, f"# A comment.\n{line}\n")
    assert result.returncode == 1
    assert "part0.config, line 2" in result.stderr
