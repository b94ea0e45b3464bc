from etude.tasks.table import distinct_labels


def test_labels_that_the_grader_takes_for_one_are_offered_once():
    assert distinct_labels(["café", "café", "cafe\u0301", "CAFÉ", "top up", "top\xa0up"]) == ["café", "top up"]
