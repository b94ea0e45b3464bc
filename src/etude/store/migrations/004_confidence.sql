ALTER TABLE predictions ADD COLUMN confidence REAL;  -- the chance that the reply is right, where the policy says
