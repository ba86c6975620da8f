import threading

import pytest

from resizecli.backends.cpu import threads


def test_a_helpers_error_reaches_the_caller_and_the_helper_lives_on():
    both, done = threading.Barrier(2, timeout=30), []

    def fail_in_the_helper(item):
        both.wait()
        if threading.current_thread().name == "resizecli":
            raise MemoryError

    with pytest.raises(MemoryError):
        threads.each(fail_in_the_helper, range(2), 2)
    threads.each(lambda item: (both.wait(), done.append(item)), range(2), 2)

    assert sorted(done) == [0, 1]
