"""`etude serve`: the current policy, decisions and corpora over HTTP."""
