-- A verdict's score, from 0 to 1. Null where the grader gave none.
ALTER TABLE attempts ADD COLUMN score REAL;

-- Attempts that a run took over from an earlier one, each with the attempt as which the same reply was first stored.
CREATE TABLE reuses (
    attempt  TEXT NOT NULL UNIQUE REFERENCES attempts (id) ON DELETE CASCADE,
    original TEXT NOT NULL REFERENCES attempts (id) ON DELETE CASCADE
);
CREATE INDEX reuses_by_original ON reuses (original);

-- Replies to unlabelled rows. They are kept apart from attempts, so that nothing is ever learned from them.
CREATE TABLE predictions (
    run     TEXT NOT NULL REFERENCES runs (id),
    request TEXT NOT NULL,  -- a digest of all that decides what the model is sent
    reply   TEXT NOT NULL,
    calls   TEXT,           -- the reply's tool calls, as JSON
    error   TEXT,           -- why the reply is no answer
    UNIQUE (run, request)
);

-- The digests of the file that a run last read and of the one that it wrote, which the same command may replace.
CREATE TABLE prediction_files (
    run   TEXT PRIMARY KEY REFERENCES runs (id),
    files TEXT NOT NULL
);
