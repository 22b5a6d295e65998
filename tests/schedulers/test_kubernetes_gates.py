"""What becomes of gated pods, decided with no cluster. The controller is stood in for by first fit."""

import json
import sys
from collections import Counter
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hopsteer_controller.schedulers.kubernetes import gating
from hopsteer_controller.schedulers.kubernetes.nodes import read_node
from hopsteer_controller.schedulers.kubernetes.pods import read_pod, workers_among
from hopsteer_controller.schedulers.kubernetes.resources import requests_of
from hopsteer_controller.schedulers.kubernetes.room import Room, with_pod
from hopsteer_controller.schedulers.kubernetes.runs import Runs
from hopsteer_controller.schedulers.kubernetes.seating import (
    Advice,
    NoRoomError,
    UnansweredError,
    choose_seats,
)
from hopsteer_controller.schedulers.kubernetes.settings import GateSettings
from hopsteer_runtime.units import SECOND_NS
from tests.support.kubernetes import GPU, job_objects, node_object, pod_object

CREATED = "2026-01-01T00:00:00Z"
NODES = [node_object(f"n{number}") for number in range(1, 5)]


class FirstFit:
    def __init__(self, error=None):
        self.error, self.questions = error, []

    def placeable_nodes(self):
        return {f"n{number}" for number in range(100)}

    def ask(self, question):
        self.questions.append(question)
        if self.error:
            raise self.error
        return Advice([*question.include, *sorted(question.free)[: question.more]], "first fit")


def read(document):
    metadata = document["metadata"] | {"creationTimestamp": CREATED, "uid": document["metadata"]["name"]}
    return read_pod(document | {"metadata": metadata}, ("*/gpu",))


def room_of(nodes=NODES, bound=(), isolated=()):
    used = {}
    for pod in map(read, bound):
        used[pod.seat] = with_pod(used.get(pod.seat, {}), pod, 1)
    return Room({node.name: node for node in map(read_node, nodes)}, used, isolated)


def judge(pods, room=None, *, after_s=0, unanswered_s=0, counsel=None, **settings):
    now_ns = int((datetime.fromisoformat(CREATED).timestamp() + after_s) * SECOND_NS)
    return gating.judge(
        list(map(read, pods)),
        room or room_of(),
        counsel or FirstFit(),
        GateSettings(**settings),
        now_ns,
        unanswered_s,
    )


def seats(verdict):
    return [lift.node for lift in verdict.lifts]


def gated(size, **options):
    return job_objects("job", size, gated=True, **options)


def test_a_group_waits_until_it_is_whole_or_its_time_is_up():
    assert seats(judge(gated(3))) == ["n1", "n2", "n3"]
    assert judge(gated(3)[:2], after_s=60)[:3] == ("Waiting", "only 2 of the group's 3 pods exist", ())
    assert seats(judge(gated(3)[:2], after_s=302)) == ["n1", "n2"]


def test_a_group_of_no_stated_size_gathers_for_the_whole_time_though_creation_times_are_cut():
    pods = gated(2, wishes={"size": ""})
    assert seats(judge(pods, after_s=5.9)) == []
    assert seats(judge(pods, after_s=6)) == ["n1", "n2"]


def test_nothing_is_handed_out_behind_another_owners_gate():
    gates = [{"name": "hopsteer.io/placement"}, {"name": "kueue.x-k8s.io/admission"}]
    counsel = FirstFit()
    verdict = judge(job_objects("job", 2, schedulingGates=gates), after_s=9999, counsel=counsel)
    assert (verdict.reason, seats(verdict), counsel.questions) == ("Waiting", [], [])
    assert "kueue.x-k8s.io/admission" in verdict.message


@pytest.mark.parametrize("key", ["size", "pods-per-node", "pattern", "require", "prefer", "pin"])
def test_a_wish_that_cannot_be_read_is_named_and_the_job_waits(key):
    verdict = judge(gated(1, wishes={key: "plenty"}))
    assert (verdict.reason, seats(verdict)) == ("InvalidAnnotation", [])
    assert verdict.message.startswith(f"hopsteer.io/{key} is 'plenty'; it must be")


def test_wishes_are_read_in_any_case():
    counsel = FirstFit()
    judge(gated(2, wishes={"pattern": " All_To_All", "require": "LEAF", "prefer": "2"}), counsel=counsel)
    wishes = counsel.questions[0].wishes
    assert (wishes.pattern, wishes.require, wishes.prefer) == ("all-to-all", "leaf", "2")


def test_only_nodes_that_the_scheduler_would_take_are_offered():
    nodes = [node_object(f"n{number}", labels={"pool": "a"}) for number in range(1, 9)]
    nodes[0]["spec"]["unschedulable"] = True
    nodes[1]["spec"]["taints"] = [{"key": "repair", "effect": "NoExecute"}]
    nodes[2]["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    nodes[3]["metadata"]["labels"]["pool"] = "b"
    nodes[7]["spec"]["taints"] = [{"key": GPU, "value": "present", "effect": "NoSchedule"}]
    room = room_of(nodes, bound=[pod_object("other", gpus=1, nodeName="n5")], isolated={"n6"})
    counsel, toleration = FirstFit(), {"key": GPU, "operator": "Exists"}
    judge(gated(1, nodeSelector={"pool": "a"}, tolerations=[toleration]), room, counsel=counsel)
    assert counsel.questions[0].free == ("n7", "n8")


def test_a_job_that_does_not_fit_takes_nothing_and_goes_to_the_scheduler_only_if_allowed():
    room = room_of()
    assert judge(gated(5), room, after_s=9999).message == "no placement fits: there is room for 4 of 5 pods"
    assert seats(judge(gated(5), room, after_s=61, wait_s=60)) == [None] * 5
    assert seats(judge(gated(5, wishes={"require": "leaf"}), room, after_s=61, wait_s=60)) == []
    assert seats(judge(gated(3), room)) == ["n1", "n2", "n3"]
    assert judge(gated(2), room).message == "no placement fits: there is room for 1 of 2 pods"


def test_a_short_outage_is_waited_out_and_a_long_one_lifts_the_gates():
    assert seats(judge(gated(2), unanswered_s=14, counsel=FirstFit(UnansweredError("silent")))) == []
    verdict = judge(gated(2), unanswered_s=15, counsel=FirstFit(UnansweredError("silent")))
    assert (verdict.reason, seats(verdict)) == ("Unplaced", [None, None])


def test_a_launcher_is_let_go_with_its_workers_and_takes_no_seat():
    launcher = pod_object("launcher", gpus=0, gated=True, labels={"batch.kubernetes.io/job-name": "job"})
    assert seats(judge([launcher, *gated(2)])) == ["n1", "n2", None]


def test_pods_share_nodes_as_their_gpus_and_wishes_allow():
    assert seats(judge(gated(4, gpus=2))) == ["n1"] * 4
    assert seats(judge(gated(4, gpus=2, wishes={"pods-per-node": 2}))) == ["n1", "n1", "n2", "n2"]
    assert seats(judge(gated(2, gpus=0))) == ["n1", "n2"]


@given(st.lists(st.integers(1, 8), min_size=1, max_size=12), st.integers(1, 60))
def test_pods_get_the_fewest_nodes_that_hold_them_and_none_is_overfilled(sizes, count):
    free = {f"n{number}": size for number, size in enumerate(sizes)}
    wishes = read(gated(1)[0]).needs.wishes
    if count > sum(sizes):
        with pytest.raises(NoRoomError):
            choose_seats("job", wishes, count, free, [], FirstFit())
        return
    used = Counter(choose_seats("job", wishes, count, free, [], FirstFit()).nodes)
    assert used.total() == count
    assert all(used[node] <= free[node] for node in used)
    assert sum(sorted(sizes, reverse=True)[: len(used) - 1]) < count


def test_requests_count_init_containers_sidecars_and_overhead():
    def container(cpu, **rest):
        return {"resources": {"requests": {"cpu": cpu}}} | rest

    sidecar = container("500m", restartPolicy="Always")
    spec = {"containers": [container("1"), container("1")], "overhead": {"cpu": "0.25"}}
    assert requests_of(spec | {"initContainers": [sidecar, container("1")]})["cpu"] == 2750
    assert requests_of(spec | {"initContainers": [sidecar, container("4")]})["cpu"] == 4750
    assert requests_of(spec | {"initContainers": [container("4"), sidecar]})["cpu"] == 4250


def test_ranks_go_by_role_and_number_and_not_by_name():
    def replica(role, index):
        tags = {"job-name": "bert", "replica-type": role, "replica-index": str(index)}
        labels = {f"training.kubeflow.org/{key}": value for key, value in tags.items()}
        return read(pod_object(f"bert-{role}-{index}", labels=labels))

    pods = workers_among([replica("worker", 10), replica("worker", 2), replica("master", 0)])
    assert [pod.name for pod in pods] == ["bert-master-0", "bert-worker-2", "bert-worker-10"]


def test_bound_pods_are_read_back_as_jobs_and_system_pods_are_not():
    of_set = {"jobset.sigs.k8s.io/jobset-name": "llm"}
    documents = [
        pod_object("llm-a-0", nodeName="n2", labels=of_set | {"batch.kubernetes.io/job-name": "llm-a"}),
        pod_object("llm-b-1", nodeName="n1", labels=of_set | {"batch.kubernetes.io/job-name": "llm-b"}),
        pod_object("llm-b-2", labels=of_set),
        pod_object("notebook", gpus=1, nodeName="n3"),
        pod_object("coredns", gpus=0, nodeName="n3"),
    ]
    jobs = Runs().jobs(map(read, documents))
    assert [(job.id, job.nodes, job.aliases) for job in jobs] == [
        ("default/llm", ("n2", "n1"), ("default/llm-a-0", "default/llm-b-1")),
        ("default/notebook", ("n3",), ()),
    ]


def test_nodes_share_their_labels_text_without_interning_it():
    text = json.dumps({"metadata": {"name": "n1", "labels": {"rack": "a rack of this test"}}})
    first, second = (read_node(json.loads(text)).labels["rack"] for _ in range(2))
    assert first is second
    assert sys.intern(json.loads(json.dumps(first))) is not first
