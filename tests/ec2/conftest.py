import contextlib
import functools

import pytest
from botocore.stub import Stubber

from pipeline.providers.ec2.aws import Aws
from pipeline.watcher.catalog import read_catalog
from tests.ec2.cloud import CATALOG, REGION, Account, moto_server
from tests.ec2.rig import Rig


@pytest.fixture(scope="session")
def moto():
    with moto_server() as endpoint:
        yield endpoint


@pytest.fixture
def account(moto, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto)
    return Account(moto)


@pytest.fixture(scope="session")
def catalog_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("ec2") / "catalog.csv"
    path.write_text(CATALOG)
    return path


@pytest.fixture(scope="session")
def types(catalog_file):
    return {kind.name: kind for kind in read_catalog(catalog_file).types}


@pytest.fixture
def aws(moto, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto)
    return Aws(REGION)


@pytest.fixture
def stub(aws):
    """`with stub("ec2") as ec2:` answers that service's calls from a script, which must be used up."""

    @contextlib.contextmanager
    def stubbed(service):
        with Stubber(aws.client(service)) as stubber:
            yield stubber
            stubber.assert_no_pending_responses()

    return stubbed


@pytest.fixture
def make_rig(account, cluster, aws, types):
    return functools.partial(Rig, account, cluster, aws, types)


@pytest.fixture
def rig(make_rig):
    return make_rig()
