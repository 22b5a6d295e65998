"""A tenure's clock, the terms that agents accept, and lists of addresses."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from hopsteer_agent.settings import AgentSettings
from hopsteer_agent.status import read_status
from hopsteer_controller.leadership.tenure import Tenure
from hopsteer_controller.server.downlinks import Downlinks
from hopsteer_proto.succession import Succession
from hopsteer_proto.v1 import controller_pb2 as pb
from hopsteer_proto.v1 import controller_pb2_grpc as pb_grpc
from hopsteer_runtime.addresses import split_grpc_targets
from hopsteer_runtime.connection_file import read_directions
from hopsteer_runtime.settings import load_settings
from tests.support import needs
from tests.support.daemons import Agent, eventually


def test_a_tenure_that_lapsed_in_a_freeze_sends_nothing_and_cannot_be_revived():
    class Recorder(list):
        push = list.append

    now_s, sent = [0], Recorder(["first"])
    tenure = Tenure(7, "a", until_s=5, clock_s=lambda: now_s[0])
    downlinks = Downlinks(tenure.is_held)
    downlinks["n1"] = sent
    downlinks.push("n1", "in time")
    now_s[0] = 5
    tenure.extend(100)
    downlinks.push("n1", "late")
    assert sent == ["first", "in time"]


def test_a_past_term_is_refused_but_neither_sqlite_nor_a_rebuilt_etcd_is_shut_out():
    now_s = [0]
    succession = Succession(["a:1"], None, lambda: now_s[0])
    assert [succession.admit(term) is None for term in (5, 9, 5, 0, 5, 9)] == [1, 1, 0, 1, 0, 1]
    for now_s[0], is_admitted in ((1000, False), (1060, False), (1080, True), (1081, True)):
        assert (succession.admit(3) is None) is is_admitted


@needs.linux
def test_a_real_agent_obeys_no_order_of_a_past_term(folder):
    class Scripted(pb_grpc.AgentServiceServicer):
        def Connect(self, messages, context):  # noqa: N802
            term = next(terms, 4)
            yield pb.ControllerMessage(welcome=pb.Welcome(report_interval_ms=50, term=term))
            yield pb.ControllerMessage(orders=pb.Orders(frozen_jobs=[f"job-of-term-{term}"]))
            obeyed.extend(next((m.obeyed.frozen_jobs for m in messages if m.HasField("obeyed")), ()))

    terms, obeyed, server = iter([5]), [], grpc.server(ThreadPoolExecutor(4))
    pb_grpc.add_AgentServiceServicer_to_server(Scripted(), server)
    flags = ("--controller", f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}", "--token-file")
    (folder / "token").write_text("t" * 16)
    server.start()
    try:
        with Agent(
            folder / "n1", "--no-capture", "--address", "127.0.0.1", *flags, folder / "token"
        ) as agent:
            eventually(lambda: "it was deposed: its term is 4" in agent.log)
            assert "job-of-term-4" not in str(read_status(agent.folder))
            assert obeyed == ["job-of-term-5"]
    finally:
        server.stop(None)


@pytest.mark.parametrize("typed", ['"a:1, [::1]:2,"', '["a:1", "[::1]:2", "a:1"]'])
def test_addresses_may_be_a_list_or_text_with_commas(tmp_path, typed):
    (path := tmp_path / "connection.toml").write_text(f'[controller]\naddress = {typed}\ntoken_file = "t"')
    assert load_settings(AgentSettings, path, {}).controller.address == "a:1,[::1]:2"
    assert split_grpc_targets(read_directions(tmp_path).address) == ["a:1", "[::1]:2"]


def test_a_comma_in_a_sockets_path_is_kept_and_a_bad_address_is_named():
    assert split_grpc_targets("unix:/run/a,b.sock") == ["unix:/run/a,b.sock"]
    with pytest.raises(ValueError, match="'b' is not HOST:PORT"):
        split_grpc_targets("a:1,b")
