ALTER TABLE attempts ADD COLUMN confidence REAL;  -- the policy's own, in its last reply

-- Who answered each request to a policy with a fallback. No text is kept here.
CREATE TABLE routes (
    id       INTEGER PRIMARY KEY,
    policy   TEXT NOT NULL REFERENCES policies,
    fallback TEXT,     -- why the teacher answered. NULL where the student did
    agreed   INTEGER,  -- whether the teacher said the same as the student, where it was asked too
    created  TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ'))
);
CREATE INDEX routes_by_policy ON routes (policy);
