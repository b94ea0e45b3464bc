"""Dealing tasks to train, dev and test, once and for all."""
