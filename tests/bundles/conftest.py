import pytest
from deployments import deployment

import pzkm


@pytest.fixture
def folder(tmp_path):
    return deployment(tmp_path / "folder")


@pytest.fixture
def bundle(folder):
    pzkm.pack(folder, path := folder.with_name("all.pzkm"))
    return path
