"""What a program must do, said without records or replays.

The world chooses a race's winner, a wait's event and an approval's outcome, so those are taken from
the run's result, and then held against what the world did.
"""

from tests.workflows.generated.programs import ROUNDS_OF_A_LOOP


class Model:
    def __init__(self, sent, decided):
        self.sent, self.decided = sent, decided
        self.effects = []  # Each must have happened.
        self.losers = []  # Only under these paths may others have.
        self.events = []
        self.patches = {}

    def check(self, body, path, deploy, results):
        nodes = [one for one in body if one.since <= deploy]
        for node, result in zip(nodes, results, strict=True):
            self._check_node(node, (*path, node.name), deploy, result)

    def _check_node(self, node, path, deploy, result):
        if node.kind == "patch":
            self.patches[path] = result is not None
        match node.kind:
            case "do" | "patch" if self.patches.get(path, True):
                assert result == repr(path)
                self.effects.append(path)
            case "event":
                assert self.sent[result] == node.option
                self.events.append(result)
            case "approval":
                assert result == self.decided[repr(path)]
            case "race":
                ((winner, results),) = result.items()
                self.check(node.bodies[winner], (*path, winner), deploy, results)
                self.losers += [(*path, one) for one in range(len(node.bodies)) if one != winner]
            case "gather" | "loop" | "twice at once":
                times = {"gather": 1, "loop": ROUNDS_OF_A_LOOP, "twice at once": 2}[node.kind]
                for index, (body, results) in enumerate(
                    zip(node.bodies * times, result, strict=True)
                ):
                    self.check(body, (*path, index), deploy, results)

    def allows(self, effect):
        return effect in self.effects or any(effect[: len(one)] == one for one in self.losers)
