"""What users call: starting, finding, controlling, awaiting and deleting runs."""
