"""Which agent owns a NIC address, and the keys: from the settings or the controller, and cached on disk."""

import ipaddress
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from hopsteer_agent.settings import PeerSettings
from hopsteer_runtime.addresses import Endpoint, canonical_ip, parse_ip_endpoint
from hopsteer_runtime.bounded import LruTable
from hopsteer_runtime.errors import BadInputError
from hopsteer_runtime.textfile import read_text

log = logging.getLogger(__name__)

CACHE_VERSION = 1
_MAX_ADDRESSES = 131_072


class Directory:
    """The settings win over the controller, and the controller's exact answer wins over a network."""

    def __init__(
        self, peers: Sequence[PeerSettings], *, own_port: int, file_keys: Sequence[str] = ()
    ) -> None:
        self.unknown: set[str] = set()
        self._file_keys = list(file_keys)
        self._learned_keys: list[str] = []
        self._learned: LruTable[str, Endpoint] = LruTable(_MAX_ADDRESSES)
        self._by_network: LruTable[str, Endpoint | None] = LruTable(_MAX_ADDRESSES)
        self._own_port = own_port
        self._bad_entries = 0
        self._fixed: dict[str, Endpoint] = {}
        self._networks: list[tuple[ipaddress.IPv4Network | ipaddress.IPv6Network, Endpoint | None]] = []
        for peer in peers:
            agent = parse_ip_endpoint(peer.agent) if peer.agent else None
            for address in peer.addresses:
                if "/" in address:
                    self._networks.append((ipaddress.ip_network(address), agent))
                else:
                    self._fixed[address] = agent or Endpoint(address, own_port)

    @property
    def keys(self) -> list[str]:
        return self._file_keys + self._learned_keys

    @property
    def learned_addresses(self) -> list[str]:
        return list(self._learned)

    def find(self, address: str) -> Endpoint | None:
        """Notes in `unknown` what is worth asking the controller."""
        endpoint = self._fixed.get(address) or self._learned.get(address)
        if endpoint is not None:
            return endpoint
        if len(self.unknown) < _MAX_ADDRESSES:
            self.unknown.add(address)
        return self._by_network.touch(address, self._search_networks)

    def _search_networks(self, address: str) -> Endpoint | None:
        parsed = ipaddress.ip_address(address)
        return next(
            (agent or Endpoint(address, self._own_port) for net, agent in self._networks if parsed in net),
            None,
        )

    def learn(self, *, keys: Sequence[str] | None = None, endpoints: Mapping[str, str] | None = None) -> bool:
        """Returns whether anything changed, and so whether the cache is out of date."""
        changed = keys is not None and list(keys) != self._learned_keys
        self._learned_keys = self._learned_keys if keys is None else list(keys)
        for text, target in (endpoints or {}).items():
            try:
                address, endpoint = canonical_ip(text), parse_ip_endpoint(target)
            except ValueError as error:  # one bad entry must cost neither the others nor the stream
                self._bad_entries += 1
                if self._bad_entries.bit_count() == 1:
                    log.warning("ignoring a directory entry, which makes %d: %s", self._bad_entries, error)
                continue
            if self._learned.touch(address, lambda _: Endpoint("", 0)) != endpoint:
                self._learned[address], changed = endpoint, True
        return changed

    def cache_text(self) -> str:
        endpoints = {address: str(endpoint) for address, endpoint in self._learned.items()}
        return json.dumps({"version": CACHE_VERSION, "keys": self._learned_keys, "endpoints": endpoints})

    def load_cache(self, path: Path) -> None:
        """A cache that cannot be read is only a slower start."""
        if not path.exists():
            return
        try:
            cache = json.loads(read_text(path))
            if cache["version"] != CACHE_VERSION:
                raise ValueError(f"it is version {cache['version']}, and this agent reads {CACHE_VERSION}")
            keys, endpoints = cache["keys"], cache["endpoints"]
            texts = keys + list(endpoints.values())
            if not all(isinstance(text, str) and text.isprintable() for text in texts):
                raise ValueError("it holds a key or an endpoint that is not printable text")
            self.learn(keys=keys, endpoints=endpoints)
        except (BadInputError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            log.warning("ignoring the cached directory %s: %s", path, error)
