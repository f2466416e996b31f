"""What a run leaves behind: the output files, the terminal summary and HTML."""
