"""Imported by a worker, sets its process's clock wrong."""

import os
import time

import time_machine

time_machine.travel(time.time() + int(os.environ["SKEW_SECONDS"])).start()
