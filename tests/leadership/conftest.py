import pytest

from tests.support.etcd import QUICK, EtcdCluster


@pytest.fixture(scope="package")
def etcd(tmp_path_factory):
    with EtcdCluster(tmp_path_factory.mktemp("etcd"), 1, flags=QUICK) as cluster:
        yield cluster


@pytest.fixture
def prefix(tmp_path):
    return f"/{tmp_path.name}/"
