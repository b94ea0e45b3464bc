"""What clients of servers share: the one retry policy, and event loops for blocking callers."""
