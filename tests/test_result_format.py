import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qablate.errors import InputError
from qablate.files import atomic_path
from qablate.result_format import (
    encode_analysis_cell,
    encode_filename,
    encode_training_cell,
    escape_cell,
    read_provenance,
    read_run_provenance,
    unescape_cell,
)

TEXTS = st.text("'=+-@\t ./\\1aé双", max_size=6)


@settings(derandomize=True, deadline=None)
@given(TEXTS)
def test_escaping_is_reversible_and_prevents_formulas(text):
    assert unescape_cell(escape_cell(text)) == text
    assert not escape_cell(text).startswith(("=", "@", "\t"))


def test_expressions_are_escaped_and_numbers_are_not():
    assert [escape_cell(cell) for cell in ("-1.5", "+2", "-1+2")] == ["-1.5", "+2", "'-1+2"]


@settings(derandomize=True, deadline=None)
@given(TEXTS, TEXTS)
def test_file_names_are_portable_and_distinct(first, second):
    assert encode_filename(first).replace("-", "").replace("_", "").isalnum()
    assert (encode_filename(first) == encode_filename(second)) == (first == second)


@pytest.mark.parametrize(
    ("value", "training_cell", "analysis_cell"),
    [
        (2 / 3, "0.666666667", "0.6666666667"),
        (20270107123456.0, "2.02701071e+13", "20270107123456"),
        (7, "7", "7"),
        (math.nan, "", ""),
        (-math.inf, "", ""),
        (None, "", ""),
        ("=x", "'=x", "'=x"),
    ],
)
def test_cell_encodings(value, training_cell, analysis_cell):
    assert encode_training_cell(value) == training_cell
    assert encode_analysis_cell(value) == analysis_cell


@pytest.mark.parametrize("text", ["{", "[]", '{"format_version": "1"}'])
def test_corrupt_provenance_is_an_error_for_analysis_and_absent_for_run(tmp_path, text):
    (tmp_path / "provenance.json").write_text(text)
    with pytest.raises(InputError, match=r"provenance\.json is corrupt"):
        read_provenance(tmp_path)
    assert read_run_provenance(tmp_path) == {}


def test_run_ignores_the_provenance_of_an_import(tmp_path):
    provenance = {"format_version": 1, "imported": []}
    (tmp_path / "provenance.json").write_text(json.dumps(provenance))
    assert (read_provenance(tmp_path), read_run_provenance(tmp_path)) == (provenance, {})


def test_a_failed_write_leaves_the_old_file_and_no_temp_file(tmp_path):
    def write_partially(path):
        with atomic_path(path) as temp_path:
            temp_path.write_text("partial")
            raise OSError("disk full")

    (tmp_path / "a").write_text("complete")
    with pytest.raises(OSError, match="disk full"):
        write_partially(tmp_path / "a")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["complete"]
