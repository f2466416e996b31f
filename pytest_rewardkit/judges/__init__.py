"""LLM, JEV and agent judges."""
