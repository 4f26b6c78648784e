"""What the integrations with LLM libraries share. Only `client` imports one."""
