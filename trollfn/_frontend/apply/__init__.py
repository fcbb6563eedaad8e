"""`rolling_apply`, which calls a user's function on batches of windows."""
