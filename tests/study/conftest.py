import pytest

from tests.study.bench import Bench, write_scans
from wsi_pipeline.cluster.local import local_client


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    return write_scans(tmp_path_factory.mktemp("scans"))


@pytest.fixture(scope="module")
def cluster():
    """One small cluster, which the many commands of a module find as the caller's own."""
    with local_client(2, mode="threads") as client, pytest.MonkeyPatch.context() as patch:
        patch.setattr("distributed.default_client", lambda: client)
        yield


@pytest.fixture
def bench(scans, cluster, tmp_path, caplog):
    caplog.set_level("WARNING")  # The cluster has silenced every handler.
    return Bench(scans, tmp_path)
