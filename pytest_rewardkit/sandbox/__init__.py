"""Processes, paths and views of the workspace, which is never trusted."""
