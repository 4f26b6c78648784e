"""A session whose reads and writes are steps."""

from typing import Any

from agents import Session, TResponseInputItem
from pydantic_core import to_jsonable_python

from django_agents.workflows.async_step import current_step


class StepSession:
    def __init__(self, session: Session) -> None:
        self.session_id = session.session_id
        self.session_settings = getattr(session, "session_settings", None)
        self._session = session

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        items: list[TResponseInputItem] = await self._step("get_items", limit)
        return items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        await self._step("add_items", items)

    async def pop_item(self) -> TResponseInputItem | None:
        item: TResponseInputItem | None = await self._step("pop_item")
        return item

    async def clear_session(self) -> None:
        await self._step("clear_session")

    async def _step(self, method: str, *args: Any) -> Any:
        async def call() -> Any:
            return to_jsonable_python(await getattr(self._session, method)(*args))

        return await current_step().do(f"session: {method.replace('_', ' ')}", call)
