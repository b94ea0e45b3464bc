"""Training data: targets, pairs, repairs, imports, scores and written questions."""
