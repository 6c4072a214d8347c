import pytest

from tests.second_try import worth_trying_again

FAILED = pytest.ExitCode.TESTS_FAILED


def failure(nodeid="tests/a.py::test_it", when="call", text="the condition never came true"):
    return pytest.TestReport(nodeid, ("", 0, ""), {}, "failed", text, when)


def test_a_few_failures_are_named_without_their_lane():
    failures = [failure("tests/a.py::test_it[ada@lab]@live"), failure(when="setup")]
    names = ["tests/a.py::test_it[ada@lab]", "tests/a.py::test_it"]
    assert worth_trying_again(FAILED, failures) == names


@pytest.mark.parametrize(
    "others",
    [
        [failure(when="teardown")],
        [failure(when="collect")],
        [failure(text="qm.log: Traceback (most recent call last):")],
        [failure(f"tests/{name}.py::test_it") for name in "bcd"],
    ],
)
def test_a_sign_of_a_real_fault_rules_out_every_second_try(others):
    assert worth_trying_again(FAILED, [failure(), *others]) == []


def test_a_run_that_did_not_finish_gets_no_second_try():
    assert worth_trying_again(pytest.ExitCode.INTERRUPTED, [failure()]) == []
