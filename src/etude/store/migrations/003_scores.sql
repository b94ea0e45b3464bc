-- A verdict's score, from 0 to 1. Null where the grader gave none.
ALTER TABLE attempts ADD COLUMN score REAL;
