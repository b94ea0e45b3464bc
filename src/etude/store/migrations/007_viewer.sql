-- Tasks as a person reads them, so that the viewer needs neither their file nor their environment.
CREATE TABLE tasks (
    digest      TEXT PRIMARY KEY,
    id          TEXT NOT NULL,
    text        TEXT NOT NULL,  -- the start of what the row itself asks
    wording     TEXT NOT NULL,  -- a digest of all of that, by which the row is found once its reference was edited
    reference   TEXT,
    split       TEXT,
    source      TEXT NOT NULL,  -- its file and line, when it was last read
    environment TEXT NOT NULL,  -- a digest of the one that read the next two
    labels      TEXT,           -- JSON; null where it has none
    fields      TEXT            -- JSON; null where it has none
);

-- What a running run is doing. JSON.
ALTER TABLE runs ADD COLUMN stage TEXT;

-- Each change of a pair's status that has not been undone.
CREATE TABLE decisions (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    pair   TEXT NOT NULL REFERENCES pairs ON DELETE CASCADE,
    before TEXT NOT NULL,
    status TEXT NOT NULL
);
CREATE INDEX decisions_by_pair ON decisions (pair);
CREATE INDEX pairs_by_status ON pairs (status);

-- A person's word that a verdict is wrong. No rate, gate or learner reads it.
CREATE TABLE objections (
    attempt TEXT NOT NULL UNIQUE REFERENCES attempts (id) ON DELETE CASCADE,
    outcome TEXT NOT NULL,  -- the right one
    note    TEXT NOT NULL
);

-- Train rows to which a head, fitted without them, confidently gives another label.
CREATE TABLE disputes (
    policy      TEXT NOT NULL,
    task_digest TEXT NOT NULL,
    given       TEXT NOT NULL,
    confidence  REAL NOT NULL,
    UNIQUE (policy, task_digest)
);

-- The search index. The viewer fills it, so that storing an attempt costs nothing more.
CREATE TABLE searchable (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,  -- its row in attempt_words, which stays when this one goes
    attempt TEXT NOT NULL UNIQUE REFERENCES attempts (id) ON DELETE CASCADE,
    task_id TEXT NOT NULL,                      -- the attempt's own id, where it has no task
    prompt  INTEGER NOT NULL,
    outcome TEXT
);
CREATE INDEX searchable_by_task ON searchable (task_id, prompt, outcome);
CREATE VIRTUAL TABLE attempt_words USING fts5(text, content = '', tokenize = 'porter unicode61 remove_diacritics 2');
CREATE VIRTUAL TABLE prompt_words USING fts5(text, content = '', tokenize = 'porter unicode61 remove_diacritics 2');

-- Counts over all of a run's attempts, for as long as those do not change.
CREATE TABLE tallies (
    run    TEXT NOT NULL,
    name   TEXT NOT NULL,
    counts TEXT NOT NULL,  -- JSON
    PRIMARY KEY (run, name)
) WITHOUT ROWID;
CREATE TRIGGER attempt_added AFTER INSERT ON attempts BEGIN
    DELETE FROM tallies WHERE run = new.run;
END;
CREATE TRIGGER attempt_removed AFTER DELETE ON attempts BEGIN
    DELETE FROM tallies WHERE run = old.run;
END;
CREATE TRIGGER attempt_changed AFTER UPDATE ON attempts BEGIN
    DELETE FROM tallies WHERE run = old.run;
    DELETE FROM searchable WHERE attempt = old.id;
END;
