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
