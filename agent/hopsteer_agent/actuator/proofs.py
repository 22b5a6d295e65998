"""How a job shows that a QP is its own: by lending its socket, or by the kernel's word."""

import socket
from collections.abc import Container, Sequence

from hopsteer_agent.actuator.connection import Process
from hopsteer_agent.actuator.messages import Register, RegisterVerbs
from hopsteer_agent.host.jobs import is_thread_of
from hopsteer_agent.host.kernel import Kernel, NotOwnedError
from hopsteer_agent.host.queue_pairs import KernelQp, Listing
from hopsteer_agent.steering.engine import RegistrationError
from hopsteer_agent.steering.labels import unlabelled_port
from hopsteer_telemetry.wire.frame import ROCE_PORT


def check_socket(message: Register, descriptors: Sequence[int]) -> None:
    if not descriptors:
        raise RegistrationError("attach the QP's UDP socket to the message, as SCM_RIGHTS")
    try:
        lent = socket.socket(fileno=descriptors[0])
    except OSError:
        raise RegistrationError("the attached descriptor is not a socket") from None
    try:
        ends = (lent.getsockname()[:2], lent.getpeername()[:2]) if lent.proto == socket.IPPROTO_UDP else None
    except OSError:
        ends = None
    finally:
        lent.detach()
    if ends != ((message.src, message.udp_sport), (message.dst, ROCE_PORT)):
        raise RegistrationError(
            f"the attached socket must be UDP, bound to {message.src} port {message.udp_sport} "
            f"and connected to {message.dst} port {ROCE_PORT}"
        )


class VerbsProof:
    """The kernel tells a QP's owner and its peer's number, but neither the peer's address nor the port.

    So a process could describe a QP of its own with the address of another's peer, if the two peers have
    one number. Those others are its rivals, and only the source port can tell it from them.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._indexed: Listing | None = None
        self._by_peer: dict[tuple[str, int | None], list[KernelQp]] = {}

    async def check(
        self, process: Process, message: RegisterVerbs, claimed: Container[tuple[str, int]]
    ) -> bool:
        """Returns whether it has no rivals. QPs that are `claimed` have known peers, and so are none.

        Raises RegistrationError.
        """
        if not process.pid:
            raise RegistrationError("the agent cannot see this process; run it in the host's PID namespace")
        try:
            await self.kernel.check_claim(
                process.pid,
                device=message.device,
                local_qp=message.local_qp,
                remote_qp=message.dest_qp,
                src=message.src,
            )
        except NotOwnedError as error:
            raise RegistrationError(str(error)) from None
        if not process.is_the_same:
            raise RegistrationError("the process that made this connection has ended")
        others = [
            qp
            for qp in self._connected_to(message.device, message.dest_qp)
            if qp.local_qp != message.local_qp and (qp.device, qp.local_qp) not in claimed
        ]
        threads = {qp.pid for qp in others if qp.pid}
        own = {thread for thread in threads if is_thread_of(thread, process.pid)}
        rivals = [qp for qp in others if qp.pid not in own]
        # Anyone can work out the port of a QP that has no flow label, so knowing it proves nothing.
        if any(unlabelled_port(qp.local_qp, message.dest_qp) == message.udp_sport for qp in rivals):
            raise RegistrationError("that port and peer are those of another process's QP")
        return not rivals

    def is_listed(self, kernel_qp: tuple[str, int], remote_qp: int) -> bool:
        return any(qp.local_qp == kernel_qp[1] for qp in self._connected_to(kernel_qp[0], remote_qp))

    def _connected_to(self, device: str, remote_qp: int) -> list[KernelQp]:
        if (listing := self.kernel.lister.latest) is not self._indexed:
            self._indexed, self._by_peer = listing, {}
            for qp in listing.queue_pairs.values():
                if qp.is_connected:
                    self._by_peer.setdefault((qp.device, qp.remote_qp), []).append(qp)
        return self._by_peer.get((device, remote_qp), [])
