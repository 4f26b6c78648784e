"""The receiving side of live updates: WebSockets, and the one reader that feeds them all."""
