"""What clients of servers share: the one retry policy, and an event loop in a thread."""
