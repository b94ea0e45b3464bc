"""Search a corpus, and answer with citations."""
