"""Running a function on one chunk of its series at a time, in one process or on several ranks."""
