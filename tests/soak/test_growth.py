"""Tables that are keyed by what comes and goes must forget by age, and not only when they are full."""

from hopsteer_controller.diagnosis.path_memory import PathMemory
from hopsteer_controller.diagnosis.period import Sighting
from hopsteer_runtime.units import SECOND_NS
from hopsteer_telemetry import PROBE_QP, Link, QpKey

PAIR = "10.0.0.1", "10.0.0.2"


def sighting(dest_qp, port, spine, time_s):
    path = Link(None, None, "leaf"), Link(101, spine), Link(200 + spine, 2)
    return Sighting(QpKey(*PAIR, dest_qp), port, path, time_s * SECOND_NS, time_s * SECOND_NS)


def test_the_ports_of_ended_queue_pairs_are_forgotten_and_a_lasting_ones_is_not():
    memory, sizes = PathMemory(), []
    for time_s in range(0, 3 * 3600, 10):
        comers = [sighting(dest_qp, 50_000 + time_s, 1, time_s) for dest_qp in (256 + time_s, PROBE_QP)]
        assert memory.add([sighting(7, 49_999, 1, time_s), *comers]) == []
        sizes.append((len(memory.pairs[PAIR].ports), len(memory.pairs[PAIR].draws_ns)))
    assert max(sizes) == sizes[-1] == (63, 361)
    (rehash,) = memory.add([sighting(7, 49_999, 2, 3 * 3600)])
    assert rehash.qp.dest_qp == 7
