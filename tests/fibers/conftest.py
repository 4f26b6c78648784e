from tests.agent.probes import own_classes, probe

__all__ = ["own_classes", "probe"]
