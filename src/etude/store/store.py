"""The tables of one project, over one connection."""

from pathlib import Path

from etude.core.errors import EtudeError
from etude.files.state import keep_private
from etude.store.attempts import Attempts
from etude.store.checks import Checks
from etude.store.completions import Completions
from etude.store.database import FILE, Database
from etude.store.gates import Gates
from etude.store.groups import Groups
from etude.store.metrics import Metrics
from etude.store.pairs import Pairs
from etude.store.policies import Policies
from etude.store.predictions import Predictions
from etude.store.repairs import Repairs
from etude.store.reuses import Reuses
from etude.store.runs import Runs
from etude.store.scores import Scores
from etude.store.tallies import Tallies
from etude.store.transfer import Transfer


class Store:
    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(0o700, exist_ok=True)
            keep_private(folder)
            database = Database(folder / FILE)
        except OSError as error:
            raise EtudeError(f"cannot keep the project's state in {folder}: {error.strerror}") from error
        self.attempts = Attempts(database)
        self.checks = Checks(database)
        self.completions = Completions(database, self.attempts)
        self.gates = Gates(database)
        self.groups = Groups(database)
        self.metrics = Metrics(database)
        self.pairs = Pairs(database, self.attempts)
        self.policies = Policies(database)
        self.predictions = Predictions(database)
        self.repairs = Repairs(database)
        self.reuses = Reuses(database, self.attempts)
        self.runs = Runs(database)
        self.scores = Scores(database)
        self.tallies = Tallies(database)
        self.transfer = Transfer(database, self.attempts)
        self.transaction = database.transaction
        self.close = database.close
