"""Stores the conversations of chat agents. It needs no LLM library."""
