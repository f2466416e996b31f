"""Objective checks, then an LLM judge that is paid for only if they all pass."""
