"""Every manifest that `run` accepts gives a study.yaml that `verify` can read."""

from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import qablate
from qablate.errors import InputError
from qablate.experiments.storage.study_file import render_manifest
from qablate.manifest import yaml_io
from qablate.manifest.yaml_io import dump_yaml, parse_file_content
from tests.experiments.studies import BASE_MANIFEST, write_manifest

TOKENS = [*" \n\t\r:?#,'\"\\-={*~é\x85\xa0\u2028", "<<", "null", "1e3", "2020-01-01", "x" * 60]
TEXTS = st.lists(st.sampled_from(TOKENS), max_size=8).map("".join)


def write_aliased_manifest(directory):
    """Write 31 kB that expand to 300 kB."""
    claim = "- {{id: c{}, metric: eval_return, expect: every random > 0, text: {}}}\n"
    texts = ["&text " + "word " * 5999 + "word", *["*text"] * 9]
    path = write_manifest(directory)
    base = dump_yaml(yaml_io.read_yaml(path)[0])
    path.write_text(base + "claims:\n" + "".join(claim.format(*pair) for pair in enumerate(texts)))
    return path


def test_a_manifest_that_expands_past_the_manifest_limit_verifies(tmp_path):
    directory = qablate.run(
        write_aliased_manifest(tmp_path), tmp_path / "out", workers=0, analyse=False
    )
    assert (directory / "study.yaml").stat().st_size > 256 * 1024
    assert [verdict.verdict for verdict in qablate.verify(directory)] == ["supported"] * 10


@pytest.mark.parametrize("limit", ["MAX_GENERATED_BYTES", "MAX_GENERATED_VALUES"])
def test_a_study_too_large_to_read_back_is_rejected_before_training(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(yaml_io, limit, 10)
    with pytest.raises(InputError, match=r"cannot be stored as study\.yaml"):
        qablate.run(write_manifest(tmp_path), tmp_path / "out", workers=0)
    assert not (tmp_path / "out").exists()


@given(TEXTS, TEXTS)
@example("?1", ":x")
@example("\x85", "x" * 99 + "\r\u2028 #")
def test_text_survives_serialization(key, value):
    document = {"question": value, "arms": {key: {"names": [value, key], key: value}}}
    content = dump_yaml(document).encode()
    assert parse_file_content(content, Path("study.yaml"))[0] == document


def test_a_value_that_yaml_cannot_represent_is_an_input_error():
    with pytest.raises(InputError, match=r"data\.csv.*use strings"):
        dump_yaml({"kwargs": {"path": Path("data.csv")}})


def test_escaped_surrogates_are_joined_or_rejected():
    content = rb'{"\ud83d\ude80": "\ud83d\ude80"}'  # as json.dumps writes U+1F680
    assert parse_file_content(content, Path("m.yaml"))[0] == {"\N{ROCKET}": "\N{ROCKET}"}
    with pytest.raises(InputError, match=r"line 1: .* is not valid Unicode"):
        parse_file_content(rb'name: "\ud83d"', Path("m.yaml"))


class DuplicateColumnProbe(qablate.Probe):
    columns = ("Eval Return",)  # the CSV reader normalizes this to eval_return

    def measure(self, snapshot):
        return qablate.Measurement({"Eval Return": 1.0})


def test_a_probe_column_that_the_reader_cannot_distinguish_is_rejected(tmp_path):
    manifest = write_manifest(
        tmp_path, probes=["tests.experiments.storage.test_study_file:DuplicateColumnProbe"]
    )
    with pytest.raises(InputError, match="already have a column named Eval Return"):
        qablate.run(manifest, tmp_path / "out", workers=0)


def test_an_empty_agent_section_is_kept(tmp_path):
    document = BASE_MANIFEST | {"seeds": [0], "agent": {}, "arms": {"A": {"kind": "random"}}}
    content = render_manifest(document, [], tmp_path / "tuned.yaml")
    assert parse_file_content(content, tmp_path / "tuned.yaml")[0]["agent"] == {}
