"""What several layers use: attempts, an agent's methods and state, and progress."""
