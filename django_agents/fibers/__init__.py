"""Long work that checkpoints itself."""
