-- A verdict's score, from 0 to 1. Null where the grader gave none.
ALTER TABLE attempts ADD COLUMN score REAL;

-- Attempts that a run took over from an earlier one, each with the attempt as which the same reply was first stored.
CREATE TABLE reuses (
    attempt  TEXT NOT NULL UNIQUE REFERENCES attempts (id) ON DELETE CASCADE,
    original TEXT NOT NULL REFERENCES attempts (id) ON DELETE CASCADE
);
CREATE INDEX reuses_by_original ON reuses (original);
