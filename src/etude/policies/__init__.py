"""Which policy is current."""
