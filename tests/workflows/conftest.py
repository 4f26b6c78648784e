from tests.workflows.scripting import desk, either, play, workflow

__all__ = ["desk", "either", "play", "workflow"]
