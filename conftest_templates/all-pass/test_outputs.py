# A skip at run time, os._exit(0) or a crash in the submission is a failure here, not a pass.


def test_is_a_number(answer):
    assert answer.isdigit()


def test_is_right(answer):
    assert answer == "42"
