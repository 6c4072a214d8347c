from qyard.manager.cadence import LONGEST_STREAM_REST_MS, STREAM_GAP_MS, Cadence


def submit(cadence, now_ms):
    cadence.note_submitted(now_ms)
    cadence.note_stored(now_ms + 1)


def after_one_submission():
    cadence = Cadence()
    submit(cadence, 1_000)
    assert cadence.next_ms <= 1_000
    cadence.note_pass(1, 5, 1_001)
    return cadence


def test_a_stream_of_submissions_puts_a_pass_off_only_so_long():
    cadence, now_ms = after_one_submission(), 1_003
    submit(cadence, now_ms)
    while (now_ms := now_ms + 2) < cadence.next_ms:
        submit(cadence, now_ms)
    assert now_ms == 1_001 + LONGEST_STREAM_REST_MS


def test_a_pass_follows_soon_after_a_stream_and_at_once_for_one_who_waits():
    cadence = after_one_submission()
    submit(cadence, 1_003)
    assert cadence.next_ms == 1_005 + STREAM_GAP_MS
    cadence.note_waiter()
    assert cadence.next_ms <= 1_003


def test_submissions_that_are_far_apart_are_no_stream():
    cadence = after_one_submission()
    submit(cadence, 1_002 + STREAM_GAP_MS)
    assert cadence.next_ms <= 1_002


def test_a_large_pool_rests_even_for_one_who_waits():
    cadence = Cadence()
    cadence.note_pass(1_000, 30, 100)
    cadence.note_waiter()
    assert cadence.next_ms == 160
