-- The time spent working on a run, over all the processes that ended in order.
ALTER TABLE runs ADD COLUMN seconds REAL NOT NULL DEFAULT 0;

-- With these columns, counting a run's attempts reads none of their text.
DROP INDEX attempts_by_run;
CREATE INDEX attempts_by_run ON attempts (run, task_id, chain, retry, outcome, cause, prompt_tokens, completion_tokens);
