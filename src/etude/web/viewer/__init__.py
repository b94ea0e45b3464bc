"""The pages of `etude view`, and the same findings as one file for `etude report`."""
