"""An agent in two releases. Only workers import this, as the kit would run its schedules."""

import os

from django_agents import Agent, every
from tests.testapp.models import Note

if os.environ["RELEASE"] == "old":

    class Released(Agent):
        @every("7 days")
        def unchanged(self): ...

        @every("1 day")
        def changed(self): ...

        @every("1 day")
        def dropped(self): ...

else:

    class Released(Agent):
        @every("7 days")
        def unchanged(self): ...

        @every("2 days")
        def changed(self): ...

        @every(0.2)
        def added(self):
            Note.objects.write("added")
