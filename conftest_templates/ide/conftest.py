"""Run and debug single checks in an IDE, against a sample workspace."""

# Open this folder, and choose pytest as the test runner. Every criterion is listed at its line,
# and a breakpoint in a check is hit. In a terminal: pytest -k has_a_header --pdb
