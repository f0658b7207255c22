"""Both transports keep one contract."""

import dataclasses
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from pipeline.log.base import EVENTS_PER_RECORD, LogReplacedError, Report, Stored, pack, scan
from pipeline.log.kafka import KafkaLog
from pipeline.model.base import StowageError
from pipeline.model.decisions import Proposal
from pipeline.model.events import Synced, partition_of
from tests.stack import wait_until
from tests.streaming.records import pod, record


def test_packing_keeps_order_and_puts_marks_on_every_partition():
    pods, mark = [pod(f"p{n}") for n in range(3 * EVENTS_PER_RECORD)], Synced(("Pod",))
    records = pack([*pods, mark], "watcher", 1, 0, 2)
    assert len(records) == 4
    for partition in range(2):
        events = [event for part, packed in records if part == partition for event in packed.events]
        assert events == [*(each for each in pods if partition_of(each, 2) == partition), mark]


def test_records_come_back_in_order_from_any_offset(log):
    written = [(n % 2, record(pod(f"p{n}"))) for n in range(7)]
    assert log.append(written) == {0: 4, 1: 3}
    assert log.bounds() == ([0, 0], [4, 3])
    read = sorted((stored.entry() for stored in scan(log, [2, 0])), key=lambda entry: entry.partition)
    assert [entry.offset for entry in read] == [2, 3, 0, 1, 2]
    assert [entry.record for entry in read] == [written[n][1] for n in (4, 6, 1, 3, 5)]


def test_a_checkpoint_may_be_larger_than_any_record(log):
    data = random.Random(1).randbytes(17 << 20)
    log.save_checkpoint(5, [1, 2], data)
    [mark] = log.checkpoints()
    assert (mark.time, mark.offsets, log.load_checkpoint(mark) == data) == (5, (1, 2), True)


def test_trimming_keeps_the_checkpoint_and_a_late_reader_is_told_of_the_hole(log):
    log.append([(0, record(pod(f"p{n}"))) for n in range(5)])
    for offset in (1, 3, 5):
        log.save_checkpoint(offset, [offset, 0], b"state %d" % offset)
    log.trim(log.checkpoints()[1])
    assert [log.load_checkpoint(mark) for mark in log.checkpoints()] == [b"state 3", b"state 5"]
    assert log.bounds() == ([3, 0], [5, 0])
    hole, *rest = scan(log, [1, 0])
    assert (hole, [stored.offset for stored in rest]) == (Stored(0, 2, None), [3, 4])


def test_an_inbox_has_only_what_is_proposed_after_it_opens(log):
    early, late = (Report(Proposal(number, 0, "digest"), 0.5, "worker") for number in (1, 2))
    log.propose(early)
    with closing(log.inbox()) as inbox:
        log.propose(late)
        assert wait_until(lambda: inbox.poll(0.2)) == [late]


def test_processes_that_start_together_open_one_log(kafka_settings):
    def identity(_):
        with closing(KafkaLog(kafka_settings, create=True)) as log:
            return log.identity

    with ThreadPoolExecutor(5) as pool:
        assert len(set(pool.map(identity, range(5)))) == 1


def test_a_checkpoint_that_was_cut_off_is_not_listed(kafka_log):
    kafka_log._send([(kafka_log._chunks, b"the first half")])
    assert kafka_log.checkpoints() == []
    kafka_log.save_checkpoint(1, [0, 0], b"whole")
    assert [kafka_log.load_checkpoint(mark) for mark in kafka_log.checkpoints()] == [b"whole"]


def test_a_topic_that_was_made_again_is_another_log(kafka, kafka_log, kafka_settings):
    kafka_log.save_checkpoint(1, [0, 0], b"old")
    with kafka.admin() as admin:
        admin.delete_topics([kafka_settings.events_topic])
        wait_until(lambda: kafka_settings.events_topic not in admin.list_topics())
    with closing(KafkaLog(kafka_settings, create=True)) as again:
        assert again.identity != kafka_log.identity
        assert again.checkpoints() == []
    with pytest.raises(LogReplacedError):
        kafka_log.bounds()


def test_an_offset_past_the_end_is_not_waited_for(kafka_log):
    with closing(kafka_log.reader([9, 0])) as reader, pytest.raises(LogReplacedError):
        wait_until(lambda: reader.poll(0.2))


@pytest.mark.parametrize(
    ("configs", "complaint"),
    [({"cleanup.policy": "compact", "max.message.bytes": "99000000"}, "compacted"), ({}, "max.message.bytes")],
)
def test_a_topic_that_would_lose_records_is_refused(kafka, kafka_settings, configs, complaint):
    with kafka.admin() as admin:
        topic = {"num_partitions": 2, "replication_factor": 1, "configs": configs}
        admin.create_topics({kafka_settings.events_topic: topic}, wait_for_metadata=True)
    with pytest.raises(StowageError, match=complaint):
        KafkaLog(kafka_settings, create=True)


def test_an_existing_topic_keeps_its_partitions_and_reading_makes_none(kafka_log, kafka_settings):
    with closing(KafkaLog(dataclasses.replace(kafka_settings, partitions=5), create=True)) as again:
        assert again.partitions == 2
    with pytest.raises(StowageError, match="has no topic absent-events"):
        KafkaLog(dataclasses.replace(kafka_settings, prefix="absent"))
