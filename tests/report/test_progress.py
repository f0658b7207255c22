"""Progress on stderr."""

import threading

from pipeline.cli import progress


def test_long_work_says_how_far_it_is_only_when_it_has_come_further(monkeypatch, capsys):
    monkeypatch.setattr(progress, "PATIENCE_SECONDS", 0.001)
    steps, ended = iter(["start", "start", "one", "one", "two"]), threading.Event()

    def describe():
        if (step := next(steps, None)) is None:
            ended.set()
        return step or "two"

    with progress.while_slow(describe):
        assert ended.wait(60)
    assert capsys.readouterr() == ("", "one\ntwo\n")
