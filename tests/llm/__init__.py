"""The integrations with LLM libraries. `make test-llm` runs these, and no other command does."""
