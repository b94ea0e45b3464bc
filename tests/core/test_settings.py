from etude.core.hashing import digest
from etude.train.settings import TrainSettings


def test_a_default_that_is_written_out_starts_no_new_run():
    assert digest(TrainSettings().identity()) == digest(TrainSettings(kl=0).identity())


def test_a_new_key_is_hashed_only_where_it_differs_from_its_default():
    class Later(TrainSettings):
        warmup: int = 0

    assert Later().identity() == TrainSettings().identity()
    assert Later(warmup=5).identity() == TrainSettings().identity() | {"warmup": 5}
