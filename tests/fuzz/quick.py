from hypothesis import settings

quick = settings(max_examples=60, derandomize=True, database=None, deadline=None)
