"""Which connection holds each QP, and who wins when two claim one."""

from collections import Counter
from collections.abc import Callable

from hopsteer_agent.actuator.connection import Claim, Connection
from hopsteer_agent.actuator.messages import Register, RegisterVerbs
from hopsteer_agent.actuator.proofs import VerbsProof
from hopsteer_agent.steering.engine import RegistrationError, Steering
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import QpKey

MAX_QUEUE_PAIRS_PER_USER = 32_768
NO_MOVER = "its driver has no call to move a live QP"

# A quiet QP is summarised every 3 s.
_SHOWN_WITHIN_NS = 5 * SECOND_NS


class Registrar:
    """Calls `refuse` to tell a connection that it has lost a QP."""

    def __init__(self, steering: Steering, refuse: Callable[[Connection, str, QpKey], None]) -> None:
        self.owners: dict[QpKey, Connection] = {}
        self.by_kernel_qp: dict[tuple[str, int], QpKey] = {}
        self._steering = steering
        self._refuse = refuse
        self._per_user: Counter[int] = Counter()

    def add(self, connection: Connection, message: Register, now_ns: int) -> None:
        """Raises RegistrationError, as `add_verbs` does."""
        self._add(connection, message.qp, Claim(message.udp_sport), message.job, message.local_qp, now_ns)

    def add_verbs(
        self,
        connection: Connection,
        message: RegisterVerbs,
        proof: VerbsProof,
        *,
        job: str | None,
        is_unrivalled: bool,
        now_ns: int,
    ) -> None:
        qp, kernel_qp, udp_sport = message.qp, (message.device, message.local_qp), message.udp_sport
        # The kernel has just said whose it is, and one QP has one peer.
        if (earlier := self.by_kernel_qp.get(kernel_qp)) and self.owners[earlier] is connection:
            self.release(earlier, now_ns)
        elif earlier:
            self.revoke(earlier, "the kernel lists this QP as another connection's", now_ns)
        entry = self._steering.table.entries.get(qp)
        is_shown = entry and entry.seen_ns is not None and now_ns - entry.seen_ns < _SHOWN_WITHIN_NS
        shown_port = entry.udp_sport if entry and is_shown else None
        if (holder := self.owners.get(qp)) and holder is not connection:
            held = holder.queue_pairs[qp]
            if held.kernel_qp and not proof.is_listed(held.kernel_qp, qp.dest_qp):
                self.revoke(qp, "the kernel no longer lists this QP", now_ns)
            elif udp_sport == shown_port != held.udp_sport:
                self.revoke(qp, "telemetry shows this QP being sent by another process", now_ns)
        elif is_unrivalled and shown_port:
            # The shim works the port out, but firmware may choose otherwise, and a job may set it itself.
            udp_sport = shown_port
        self._add(connection, qp, Claim(udp_sport, kernel_qp), job, message.local_qp, now_ns)
        self.by_kernel_qp[kernel_qp] = qp
        if message.mover is None:
            self._steering.table.entries[qp].unsteerable = NO_MOVER

    def release(self, qp: QpKey, now_ns: int) -> None:
        connection = self.owners.pop(qp)
        self._per_user[connection.uid] -= 1
        if not self._per_user[connection.uid]:
            del self._per_user[connection.uid]
        if kernel_qp := connection.queue_pairs.pop(qp).kernel_qp:
            del self.by_kernel_qp[kernel_qp]
        self._steering.unregister(qp, now_ns)

    def revoke(self, qp: QpKey, reason: str, now_ns: int) -> None:
        if connection := self.owners.get(qp):
            self.release(qp, now_ns)
            self._refuse(connection, reason, qp)

    def _add(
        self,
        connection: Connection,
        qp: QpKey,
        claim: Claim,
        job: str | None,
        local_qp: int | None,
        now_ns: int,
    ) -> None:
        if qp in connection.queue_pairs:
            self.release(qp, now_ns)
        if self._per_user[connection.uid] >= MAX_QUEUE_PAIRS_PER_USER:
            raise RegistrationError(f"a user may register {MAX_QUEUE_PAIRS_PER_USER:,} QPs at most")
        if qp in self.owners:  # steering may have revoked it, and not yet said so
            raise RegistrationError("this QP is already registered")
        self._steering.register(qp, claim.udp_sport, now_ns, job=job, local_qp=local_qp)
        connection.queue_pairs[qp], self.owners[qp] = claim, connection
        self._per_user[connection.uid] += 1
