"""What the integrations with LLM libraries share. It imports none of them."""
