import pytest

from tests.support.storage import Files


@pytest.fixture
def folder(tmp_path):
    return Files(tmp_path / "storage")


@pytest.fixture(params=["folder", "s3"])
def files(request):
    """An empty storage of each kind."""
    return request.getfixturevalue("folder") if request.param == "folder" else Files(request.getfixturevalue("s3"))
