"""Processes written as one method, whose steps are recorded and replayed."""

from typing import TYPE_CHECKING

from django_agents.core.registry import Registry

if TYPE_CHECKING:
    from django_agents.workflows.workflow import Workflow

workflow_classes: "Registry[Workflow]" = Registry("workflow")
