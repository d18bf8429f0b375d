import textwrap

import pytest

from qablate.manifest.loader import read_manifest


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, *arguments, **options):
        path = tmp_path / "m.yaml"
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return read_manifest(path, *arguments, **options)

    return read_text
