"""What the controller's services share."""

import asyncio
import time
from pathlib import Path

from hopsteer_controller.diagnosis.diagnoser import Diagnoser
from hopsteer_controller.fleet import Fleet
from hopsteer_controller.link_names import LinkNames
from hopsteer_controller.move_history import MoveHistory
from hopsteer_controller.planning.planner import Planner
from hopsteer_controller.rulebook import Rulebook
from hopsteer_controller.server.access import Gate
from hopsteer_controller.server.downlinks import Downlinks
from hopsteer_controller.server.planning_process import PlanningProcess
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_proto.plan_messages import orders_to_message
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_runtime.textfile import write_private
from hopsteer_runtime.units import SECOND_NS


class State:
    def __init__(self, settings: ControllerSettings, names: LinkNames | None) -> None:
        self.gate = Gate(settings.state_dir)
        self.fleet = Fleet()
        self.diagnoser = Diagnoser(
            queue_bytes=settings.queue_bytes, remember_ns=settings.remember_s * SECOND_NS, names=names
        )
        self.moves = MoveHistory(names)
        self.downlinks = Downlinks()
        planner = Planner(
            queue_bytes=settings.queue_bytes, lifetime_ns=settings.plan_lifetime_s * SECOND_NS, names=names
        )
        self.planning = PlanningProcess(planner, self.downlinks) if settings.plan else None
        self.rules_path: Path = settings.state_dir / "rules.json"
        self.rulebook = Rulebook()
        self.rulebook.load(self.rules_path)
        self._saving = asyncio.Lock()
        self._epoch_ns = time.time_ns() - time.monotonic_ns()

    def clock_ns(self) -> int:
        """Unix time that never steps, so that setting the clock cannot age or revive evidence."""
        return self._epoch_ns + time.monotonic_ns()

    def send_orders(self, agent: str) -> None:
        self.downlinks.push(
            agent, pb.ControllerMessage(orders=orders_to_message(self.rulebook.orders_for(agent)))
        )

    async def save_rules(self) -> None:
        """Raises OSError."""
        # A caller that gives up must not let a later write overtake this one.
        await asyncio.shield(self._save_rules())

    async def _save_rules(self) -> None:
        async with self._saving:
            if not self.rulebook.is_saved:
                self.rulebook.is_saved = True
                try:
                    await asyncio.to_thread(write_private, self.rules_path, self.rulebook.to_text())
                except OSError:
                    self.rulebook.is_saved = False
                    raise
