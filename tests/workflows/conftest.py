from tests.workflows.scripting import desk, play, workflow

__all__ = ["desk", "play", "workflow"]
