"""The UDP socket that carries feedback both ways."""

import socket
from collections import Counter, defaultdict
from collections.abc import Iterable

from hopsteer_agent.feedback.datagrams import Datagram, Feedback, FeedbackCodec
from hopsteer_agent.feedback.directory import Directory
from hopsteer_runtime.addresses import Endpoint
from hopsteer_runtime.budget import TokenBucket
from hopsteer_runtime.errors import HopsteerError

_RECEIVE_BUFFER_BYTES = 2 * 1024 * 1024
_DATAGRAMS_PER_READ = 1024
_MAPPED_IPV4 = "::ffff:"


class FeedbackChannel:
    def __init__(self, listen: Endpoint, directory: Directory, *, summaries_per_s: float) -> None:
        self.codec = FeedbackCodec(directory.keys)
        self.counters: Counter[str] = Counter()
        self._directory = directory
        self._budget = TokenBucket(per_s=summaries_per_s, burst=summaries_per_s)
        self._ipv6 = ":" in listen.host
        self._socket = socket.socket(socket.AF_INET6 if self._ipv6 else socket.AF_INET, socket.SOCK_DGRAM)
        try:
            self._socket.setblocking(False)
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)
            if self._ipv6:
                self._socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
            self._socket.bind(listen)
        except OSError as error:
            self._socket.close()
            raise HopsteerError(f"cannot listen for feedback on {listen}: {error.strerror}") from None

    @property
    def port(self) -> int:
        return int(self._socket.getsockname()[1])

    def close(self) -> None:
        self._socket.close()

    def send(self, items: Iterable[Feedback]) -> None:
        """Only to agents in the directory: a forged source address must not aim feedback at a stranger."""
        by_agent = defaultdict(list)
        for item in items:
            by_agent[self._directory.find(item.qp.src)].append(item)
        for agent, batch in by_agent.items():
            if agent is None or not self.codec.has_keys:
                self.counters["no_key" if agent else "no_directory_entry"] += len(batch)
                continue
            self.counters["sent"] += len(batch)
            for datagram in self.codec.seal(batch, agent):
                self._transmit(datagram)

    def receive(self, now_ns: int) -> list[Feedback]:
        """Past the budget, datagrams are read and shed. Left in the socket, they would make all news late."""
        received: list[Feedback] = []
        allowed = self._budget.available(now_ns)
        for _ in range(_DATAGRAMS_PER_READ):
            try:
                payload, sender = self._socket.recvfrom(8192)
            except OSError:
                break
            if len(received) >= allowed:
                self.counters["shed_datagrams"] += 1
                continue
            items, answer = self.codec.open(payload, Endpoint(*sender[:2]), now_ns)
            received += items
            if answer is not None:
                self._transmit(answer)
        self._budget.spend(len(received))
        self.counters["received"] += len(received)
        return received

    def _transmit(self, datagram: Datagram) -> None:
        host, port = datagram.to
        try:
            self._socket.sendto(
                datagram.payload, (_MAPPED_IPV4 + host if self._ipv6 and ":" not in host else host, port)
            )
        except OSError:
            self.counters["send_errors"] += 1
