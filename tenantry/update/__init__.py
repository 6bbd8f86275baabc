"""One update of a whole stack: the jobs for its plan, and their execution by the scheduler."""
