"""Where Django finds the models. Those outside `__all__`, and undocumented fields, are private."""

from django_agents.chat.models import ChatMessage as ChatMessage
from django_agents.execution.models import AgentInstance as AgentInstance
from django_agents.fibers.models import Fiber
from django_agents.live.models import EventCounter as EventCounter
from django_agents.live.models import Frame as Frame
from django_agents.live.models import Revocation as Revocation
from django_agents.live.models import SentEvent as SentEvent
from django_agents.live.models import StreamHead as StreamHead
from django_agents.live.models import StreamPart as StreamPart
from django_agents.live.models import Watch as Watch
from django_agents.operations.models import Operation as Operation
from django_agents.operations.models import Receipt as Receipt
from django_agents.queue.limits.models import Bucket as Bucket
from django_agents.queue.limits.models import LimitRecord as LimitRecord
from django_agents.queue.limits.models import PermitRecord as PermitRecord
from django_agents.queue.models import Alarm as Alarm
from django_agents.queue.models import KeyLock as KeyLock
from django_agents.queue.models import LaneLock as LaneLock
from django_agents.queue.models import Queue as Queue
from django_agents.queue.models import Worker as Worker
from django_agents.schedules.models import Declaration as Declaration
from django_agents.schedules.models import Schedule
from django_agents.tasks.models import TaskRecord as TaskRecord
from django_agents.workflows.approvals.models import Approval, ApprovalEntry
from django_agents.workflows.approvals.models import Approver as Approver
from django_agents.workflows.models import OpenAttempt as OpenAttempt
from django_agents.workflows.models import RunEvent as RunEvent
from django_agents.workflows.models import RunTag as RunTag
from django_agents.workflows.models import StepRecord, WorkflowRun

__all__ = ["Approval", "ApprovalEntry", "Fiber", "Schedule", "StepRecord", "WorkflowRun"]
