import contextlib
import queue

import pytest

from pipeline.cluster.state import State
from pipeline.model.base import StowageError
from pipeline.model.catalog import Catalog
from pipeline.providers.ec2.options import Ec2Options
from pipeline.services.ec2 import ec2_provider
from tests.ec2.cloud import REGION


def started(options, publish=None, act=False):
    """With no Kubernetes client, so that any use of one fails."""
    return ec2_provider(options, None, lambda: contextlib.nullcontext(State()), publish, act=act, with_catalog=True)


def test_without_act_it_only_publishes_the_catalog_and_outlasts_a_failure(aws, types, monkeypatch):
    catalog, published = Catalog("catalog", tuple(types.values())), queue.SimpleQueue()
    tries = []

    def fail_once(aws, previous):
        tries.append(previous)
        if len(tries) == 1:
            raise StowageError("throttled")
        return catalog

    monkeypatch.setattr("pipeline.providers.ec2.catalog.fetch_catalog", fail_once)
    with started(Ec2Options(region=REGION, interruption_queue="shop"), published.put) as provider:
        assert (provider, published.get(timeout=60), len(tries)) == (None, [catalog], 2)


@pytest.mark.parametrize(
    ("options", "flag"), [(Ec2Options(region=REGION), "--cluster-name"), (Ec2Options("shop"), "--region")]
)
def test_a_missing_setting_is_named(options, flag):
    with pytest.raises(StowageError, match=flag), started(options, act=True):
        pass
