"""What the settings of every server share: its certificate, without which it stays on loopback."""

from hopsteer_controller.access.tls import ServerTls
from hopsteer_runtime.addresses import is_local
from hopsteer_runtime.settings import FilePath, Settings


class ListenerSettings(Settings):
    tls_cert: FilePath | None = None
    tls_key: FilePath | None = None
    tls_client_ca: FilePath | None = None

    @property
    def tls(self) -> ServerTls | None:
        cert, key = self.tls_cert, self.tls_key
        return ServerTls(cert, key, self.tls_client_ca) if cert and key else None

    def require_tls_beyond_loopback(self, *addresses: str) -> None:
        self.require_together("tls_cert", "tls_key")
        if self.tls_client_ca and not self.tls_cert:
            raise ValueError("tls_client_ca needs tls_cert and tls_key")
        for address in addresses:
            if not (self.tls_cert or is_local(address)):
                raise ValueError(
                    f"listening on {address} needs tls_cert and tls_key; only loopback may go without"
                )
