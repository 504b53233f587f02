"""The thread in which LLVM works while Python goes on."""

import sys
import threading

import pytest

from assay.llvm.background import Background


@pytest.mark.parametrize("is_worthwhile", [True, False])
def test_jobs_run_once_and_in_order(is_worthwhile):
    ran = []

    def work():
        ran.append(threading.current_thread())
        return len(ran)

    with Background(is_worthwhile=is_worthwhile) as background:
        results = [background.begin(work) for _ in range(3)]
        assert [result() for result in results] == [1, 2, 3]
    (thread,) = set(ran)
    assert (thread is not threading.current_thread()) == is_worthwhile != thread.is_alive()


def test_an_error_reaches_the_caller_and_spoils_no_later_job():
    with Background(is_worthwhile=True) as background:
        failing, later = background.begin(lambda: 1 // 0), background.begin(lambda: 2)
        with pytest.raises(ZeroDivisionError):
            failing()
        assert later() == 2


def test_jobs_are_done_in_place_at_the_limit_of_threads(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with Background(is_worthwhile=True) as background:
        assert background.begin(threading.current_thread)() is threading.current_thread()


def test_the_switch_interval_comes_back_when_builds_overlap():
    usual = sys.getswitchinterval()
    first, second = (Background(is_worthwhile=True).__enter__() for _ in range(2))
    assert sys.getswitchinterval() < usual
    first.__exit__()
    second.__exit__()
    assert sys.getswitchinterval() == usual
