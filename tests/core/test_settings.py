from etude.core.hashing import digest
from etude.train.settings import TrainSettings


def test_a_default_that_is_written_out_starts_no_new_run():
    assert digest(TrainSettings().identity()) == digest(TrainSettings(kl=0).identity())
