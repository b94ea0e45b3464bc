"""Opening a policy as a model, and promoting one."""
