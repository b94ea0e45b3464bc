-- What a user's agent, or the calls of one served episode, said to the model. JSON; null for a single conversation.
ALTER TABLE attempts ADD COLUMN conversations TEXT;

-- An episode's attempt goes by the episode's name, and by the id of each of its calls.
ALTER TABLE completions RENAME TO single_completions;
CREATE TABLE completions (
    id      TEXT NOT NULL,
    choice  INTEGER NOT NULL,
    attempt TEXT NOT NULL REFERENCES attempts (id) ON DELETE CASCADE,
    PRIMARY KEY (id, choice)
) WITHOUT ROWID;
INSERT INTO completions SELECT id, choice, attempt FROM single_completions;
DROP TABLE single_completions;
CREATE INDEX completions_by_attempt ON completions (attempt);
