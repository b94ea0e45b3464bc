"""`etude distill`: the race and the gate, with a teacher's replies for targets and a bound on the loss for a claim."""
