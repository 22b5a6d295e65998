"""The adapter between a real controller and real etcd, kube-apiserver and kube-scheduler."""

import json
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest

from hopsteer.main import cli
from hopsteer_controller.schedulers.kubernetes.api import Api
from hopsteer_controller.schedulers.kubernetes.cluster import Cluster
from hopsteer_controller.schedulers.kubernetes.marks import taint_patch
from hopsteer_controller.server.settings import ControllerSettings
from hopsteer_runtime.settings import load_settings
from hopsteer_topology.hostlist import expand_hostlist
from tests.support.daemons import Controller, eventually, operate
from tests.support.kubernetes import (
    DEPLOY,
    PODS,
    KubernetesAdapter,
    control_plane,
    job_objects,
    needs_kubernetes,
    node_object,
    pod_object,
    send_patch,
)

pytestmark = [needs_kubernetes, pytest.mark.timeout(240)]

# Names say nothing of leaves, so that no order of names is compact by chance.
LEAVES = {f"leaf{leaf}": [f"n{number}" for number in range(leaf, 17, 4)] for leaf in (1, 2, 3, 4)}
NODES = [node for nodes in LEAVES.values() for node in nodes]
TOPOLOGY = "".join(f"SwitchName={leaf} Nodes={','.join(nodes)}\n" for leaf, nodes in LEAVES.items())
TOPOLOGY += "SwitchName=spine:1 Switches=leaf[1-4]\n"
SETTINGS = """
interval_s = 0.2
gates = {patience_s = 0.5}
extender = {timeout_s = 5}
"""
TAINT = "hopsteer.io/isolated"
TIER = "topology.hopsteer.io/tier-"
FOREIGN_TAINT = {"key": "example.com/repair", "value": "fan", "effect": "PreferNoSchedule"}
REASON = 'bad "optic"\n{{.x}} é'
TOLERATE_ALL = [{"operator": "Exists"}]


@pytest.fixture(scope="module")
def site():
    with tempfile.TemporaryDirectory(prefix="hopsteer-") as name, ExitStack() as stack:
        folder = Path(name)
        (folder / "topology.conf").write_text(TOPOLOGY)
        cluster = stack.enter_context(control_plane(folder / "cluster"))
        for node in NODES:
            cluster.create("/api/v1/nodes", node_object(node))
        # Policies take effect a moment after they are stored.
        stray = "/api/v1/nodes/n1?dryRun=All", {"metadata": {"labels": {"team": "red"}}}
        eventually(lambda: send_patch(cluster.as_adapter, *stray).status_code == 422, 60)
        controller = stack.enter_context(Controller(folder / "c", "--topology", folder / "topology.conf"))
        adapter = stack.enter_context(KubernetesAdapter(folder / "adapter", cluster, controller, SETTINGS))
        yield SimpleNamespace(cluster=cluster, controller=controller, adapter=adapter)


@pytest.fixture
def cluster(site):
    """Every test finds the adapter in step, with no pod and no isolation."""
    eventually(lambda: is_at_rest(status(site)), 60)
    yield site.cluster
    jobs = {pod["metadata"].get("labels", {}).get("batch.kubernetes.io/job-name") for pod in pods(site)}
    site.cluster.delete(PODS)
    for daemon in (site.controller, site.adapter):
        if daemon.process.poll() is not None:
            daemon.start()
    with site.controller.client() as client:
        for isolation in client.isolations():
            client.release(isolation.node)
        for job in filter(None, jobs):
            client.cancel_placement(f"default/{job}")
    eventually(lambda: not any(TAINT in site.cluster.taints(node) for node in NODES), 60)


def pods(site):
    return site.cluster.get(PODS)["items"]


def status(site):
    with site.controller.client() as client:
        return next(iter(client.schedulers()), None)


def is_at_rest(now):
    return now and not (now.is_stale or now.problem or now.nodes or now.job_count)


def obedience(site):
    now = status(site)
    return {standing.node: standing.obedience for standing in (now.nodes if now else ())}


def isolate(site, node, *, wait=True):
    assert site.controller.operate("isolate", node, "--reason", REASON, "--force").returncode == 0
    eventually(lambda: not wait or obedience(site).get(node) == "obeyed")


def release(site, node):
    assert site.controller.operate("release", node).returncode == 0


def occupy(cluster, *nodes):
    cluster.submit([pod_object(f"on-{node}", nodeName=node) for node in nodes])


def only_on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


def annotation(cluster, pod, key):
    return cluster.now(pod)["metadata"].get("annotations", {}).get(f"hopsteer.io/{key}")


def test_the_shipped_manifests_are_accepted_and_the_adapters_pod_meets_the_restricted_standard(cluster):
    created = cluster.kubectl("apply", "--validate=strict", "-f", DEPLOY / "adapter.yaml", "-o", "name")
    assert "deployment.apps/hopsteer-adapter" in created
    cluster.kubectl("apply", "--validate=strict", "--dry-run=server", "-f", DEPLOY / "example-job.yaml")
    template = cluster.get("/apis/apps/v1/namespaces/hopsteer/deployments/hopsteer-adapter")["spec"][
        "template"
    ]
    cluster.create("/api/v1/namespaces/hopsteer/pods?dryRun=All", template | {"metadata": {"name": "one"}})


def test_the_controllers_are_accepted_and_so_are_their_pod_and_their_settings(cluster, tmp_path):
    cluster.kubectl("apply", "--validate=strict", "-f", DEPLOY / "controller.yaml")
    spec = cluster.get("/apis/apps/v1/namespaces/hopsteer/statefulsets/hopsteer-controller")["spec"]
    pod = spec["template"] | {"metadata": {"name": "one"}}
    pod["spec"]["volumes"].append({"name": "state", "persistentVolumeClaim": {"claimName": "state"}})
    cluster.create("/api/v1/namespaces/hopsteer/pods?dryRun=All", pod)
    text = cluster.get("/api/v1/namespaces/hopsteer/configmaps/hopsteer-controller")["data"][
        "controller.toml"
    ]
    (tmp_path / "controller.toml").write_text(text)
    assert load_settings(ControllerSettings, tmp_path / "controller.toml", {}).etcd.controllers.split(
        ","
    ) == [f"hopsteer-controller-{n}.{spec['serviceName']}.hopsteer.svc:7471" for n in range(spec["replicas"])]


def test_a_shard_is_accepted_and_so_are_its_pod_and_its_flags(cluster):
    cluster.kubectl("apply", "--validate=strict", "-f", DEPLOY / "shard.yaml")
    pod = cluster.get("/apis/apps/v1/namespaces/hopsteer/deployments/hopsteer-shard-pod1")["spec"]["template"]
    cluster.create("/api/v1/namespaces/hopsteer/pods?dryRun=All", pod | {"metadata": {"name": "one"}})
    name, *flags = pod["spec"]["containers"][0]["args"]
    assert cli.commands[name].make_context(name, flags).params["name"] == "pod1"


def test_the_agents_daemon_set_is_accepted_and_so_is_its_pod(cluster):
    cluster.kubectl("apply", "--validate=strict", "-f", DEPLOY / "agent.yaml")
    template = cluster.get("/apis/apps/v1/namespaces/hopsteer-agents/daemonsets/hopsteer-agent")["spec"][
        "template"
    ]
    pod = template | {"metadata": {"name": "one"}}
    assert cluster.create("/api/v1/namespaces/hopsteer-agents/pods?dryRun=All", pod)["spec"]["hostPID"]


def test_the_adapters_account_can_do_no_more_than_its_work(cluster):
    gates = [{"name": "example.com/quota"}, {"name": "hopsteer.io/placement"}]
    cluster.submit([pod_object("held", schedulingGates=gates), pod_object("bound", nodeName="n1")])
    node, account = "/api/v1/nodes/n16", cluster.as_adapter
    image = {
        "containers": [{"name": "main", "image": "other", "resources": {"limits": {"nvidia.com/gpu": 8}}}]
    }
    stray = [
        (node, {"spec": {"taints": [{"key": TAINT, "effect": "NoExecute"}]}}),
        (node, {"spec": {"taints": [FOREIGN_TAINT]}}),
        (node, {"spec": {"unschedulable": True}}),
        (node, {"metadata": {"labels": {"kubernetes.io/hostname": None}}}),
        (f"{node}/status", {"status": {"allocatable": {"cpu": "1"}}}),
        (f"{node}/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}),
        (f"{PODS}/bound", {"spec": image}),
        (f"{PODS}/held", {"spec": {"schedulingGates": []}}),
    ]
    for path, patch in stray:
        assert "the adapter may" in send_patch(account, f"{path}?dryRun=All", patch).text, patch
    assert account.get("/api/v1/secrets").status_code == 403
    assert account.delete(f"{PODS}/bound").status_code == 403
    assert account.delete(node).status_code == 403
    assert account.post(PODS, json=pod_object("new")).status_code == 403


def test_nodes_are_labelled_so_that_kueues_levels_and_volcanos_selectors_find_the_leaves(site, cluster):
    eventually(lambda: all(f"{TIER}1" in cluster.node(node)["metadata"]["labels"] for node in NODES))
    labels = {node: cluster.node(node)["metadata"]["labels"] for node in NODES}
    # No agent runs here, and silence is not health.
    assert {own["hopsteer.io/health"] for own in labels.values()} == {"unknown"}

    def export(*arguments):
        return json.loads(site.controller.operate("kubernetes", "export", *arguments, "--json").stdout)[
            "items"
        ]

    def selected(wanted):
        return [node for node in NODES if wanted.items() <= labels[node].items()]

    topology, flavor = export("kueue")
    assert all(level["nodeLabel"] in own for level in topology["spec"]["levels"] for own in labels.values())
    assert selected(flavor["spec"]["nodeLabels"]) == NODES
    leaves = [item["spec"]["members"][0]["selector"] for item in export("volcano", "--by-label")[:4]]
    assert [selected(leaf["labelMatch"]["matchLabels"]) for leaf in leaves] == list(LEAVES.values())


def test_pods_keep_off_an_isolated_node_and_return_after_release(site, cluster):
    cluster.patch("/api/v1/nodes/n1", {"spec": {"taints": [FOREIGN_TAINT]}})
    cluster.patch(
        "/api/v1/nodes/n1/status", {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    )
    isolate(site, "n1")
    assert cluster.taints("n1") == [FOREIGN_TAINT["key"], TAINT]
    condition = cluster.condition("n1")
    assert (condition["status"], condition["reason"]) == ("True", "IsolatedByOperator")
    assert condition["message"].endswith(': bad "optic" {{.x}} é')

    # With no GPU it never reaches the extender, so only the taint holds it back.
    [pod] = cluster.submit([pod_object("waits", gpus=0, **only_on("n1"))])
    assert "untolerated taint" in eventually(lambda: cluster.refusal(pod), 60)

    release(site, "n1")
    assert cluster.landing([pod]) == ["n1"]
    eventually(lambda: cluster.condition("n1")["status"] == "False")
    node = cluster.node("n1")
    assert node["spec"]["taints"] == [FOREIGN_TAINT]
    assert {condition["type"] for condition in node["status"]["conditions"]} == {"Ready", "HopsteerIsolated"}
    cluster.patch("/api/v1/nodes/n1", {"spec": {"taints": None}})


def test_a_taint_added_since_the_node_was_read_is_kept(cluster):
    nodes = Cluster(Api(cluster.kubeconfig, None), (), lambda: None).nodes
    nodes.refresh()
    cluster.patch("/api/v1/nodes/n4", {"spec": {"taints": [FOREIGN_TAINT]}})
    assert nodes.update(nodes.records["n4"], lambda node: taint_patch(node, isolation=True))
    assert [taint["key"] for taint in nodes.records["n4"].taints] == [FOREIGN_TAINT["key"], TAINT]
    cluster.patch("/api/v1/nodes/n4", {"spec": {"taints": None}})


def test_a_cordon_is_left_alone_and_a_taint_that_someone_removes_comes_back(site, cluster):
    cluster.patch("/api/v1/nodes/n2", {"spec": {"unschedulable": True}})
    isolate(site, "n2")
    cluster.patch("/api/v1/nodes/n2", {"spec": {"taints": None}})
    eventually(lambda: cluster.taints("n2") == [TAINT])
    release(site, "n2")
    eventually(lambda: not cluster.taints("n2"))
    assert cluster.node("n2")["spec"]["unschedulable"]
    cluster.patch("/api/v1/nodes/n2", {"spec": {"unschedulable": None}})


def test_the_extender_keeps_off_a_pod_that_tolerates_everything_until_release(site, cluster):
    occupy(cluster, *(node for node in NODES if node != "n3"))
    isolate(site, "n3")
    [pod] = cluster.submit([pod_object("tolerant", tolerations=TOLERATE_ALL)])
    eventually(lambda: "1 node(s) were isolated by Hopsteer" in cluster.refusal(pod), 60)
    release(site, "n3")
    assert cluster.landing([pod]) == ["n3"]
    # Here the taint's going wakes the scheduler too, but a refusal need not come with a taint.
    eventually(lambda: "hopsteer.io/woken" in cluster.node("n3")["metadata"].get("annotations", {}), 60)


@pytest.mark.parametrize("gated", [True, False], ids=["gates", "extender"])
def test_a_job_lands_where_advised_and_why_knows_it(site, cluster, gated):
    """Only leaf3 is whole: one node is busy on two of the others, and one is isolated on the third."""
    occupy(cluster, "n5", "n10")
    isolate(site, "n16")
    with site.controller.client() as client:
        advised = client.place(4, free=set(NODES) - {"n5", "n10"}, dry_run=True).nodes
    assert sorted(advised) == sorted(LEAVES["leaf3"])

    name = f"train-{gated}".lower()
    job = cluster.submit(job_objects(name, 4, gated=gated))
    landed = cluster.landing(job)
    assert sorted(landed) == sorted(advised)
    if gated:
        assert [annotation(cluster, pod, "node") for pod in job] == landed
        [told] = eventually(lambda: cluster.events(f"{name}-0-x", "Placed"))
        assert set(expand_hostlist(told.split()[3].rstrip("."))) == set(advised)

    def hosts_in_why(subject):
        result = site.controller.operate("why", subject, "--json")
        return result.returncode == 0 and sorted(json.loads(result.stdout)["allocation"]["nodes"])

    eventually(lambda: hosts_in_why(f"default/{name}") == sorted(advised))
    assert hosts_in_why(f"default/{name}-2-x") == sorted(advised)


def test_a_gated_job_waits_whole_for_its_locality_and_says_why(site, cluster):
    occupy(cluster, "n1", "n2", "n3")
    isolate(site, "n4")
    job = cluster.submit(job_objects("tight", 4, gated=True, wishes={"require": "leaf"}))
    eventually(lambda: any("leaf" in told for told in cluster.events("tight-0-x", "Waiting")), 60)
    assert all(cluster.now(pod)["spec"]["schedulingGates"] for pod in job)
    release(site, "n4")
    assert sorted(cluster.landing(job)) == sorted(LEAVES["leaf4"])


def test_a_gated_job_keeps_its_own_affinity_and_a_replaced_pod_rejoins_it(cluster):
    rule = {"key": f"{TIER}1", "operator": "NotIn", "values": ["leaf1", "leaf2"]}
    required = {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}}
    job = cluster.submit(job_objects("halves", 6, gpus=4, gated=True, affinity=affinity))
    landed = cluster.landing(job)
    assert landed[::2] == landed[1::2]
    assert set(landed) < set(LEAVES["leaf3"]) or set(landed) < set(LEAVES["leaf4"])
    cluster.delete(f"{PODS}/halves-2-x")
    assert cluster.landing(cluster.submit(job[2:3])) == landed[2:3]


def test_a_pod_that_the_scheduler_refuses_on_its_pin_is_reported(site, cluster):
    """The adapter does not read other pods' anti-affinity, so it takes the node for free."""
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "noisy"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    occupy(cluster, *NODES[1:])
    cluster.submit([pod_object("quiet", gpus=0, nodeName="n1", affinity=apart)])
    labels = {"app": "noisy", "batch.kubernetes.io/job-name": "noisy", "hopsteer.io/size": "1"}
    [pod] = cluster.submit([pod_object("noisy", gated=True, labels=labels)])
    told = eventually(lambda: cluster.events("noisy", "Stranded"), 60)[0]
    assert told.startswith("noisy is pinned to n1; delete the pod")
    eventually(lambda: any("anti-affinity" in text for text in status(site).warnings), 60)
    assert "nodeName" not in cluster.now(pod)["spec"]


def test_a_preferred_pin_is_followed_and_binds_the_pod_to_nothing(cluster):
    job = cluster.submit(job_objects("soft", 2, gated=True, wishes={"pin": "preferred"}))
    assert cluster.landing(job) == [annotation(cluster, pod, "node") for pod in job]
    affinity = cluster.now(job[0])["spec"]["affinity"]["nodeAffinity"]
    assert list(affinity) == ["preferredDuringSchedulingIgnoredDuringExecution"]


def test_two_gated_jobs_at_once_get_a_leaf_each(cluster):
    red, blue = (job_objects(name, 4, gated=True) for name in ("red", "blue"))
    cluster.submit([pod for pair in zip(red, blue, strict=True) for pod in pair])
    leaves = [set(nodes) for nodes in LEAVES.values()]
    assert leaves.index(set(cluster.landing(red))) != leaves.index(set(cluster.landing(blue)))


def test_pods_are_scheduled_with_the_controller_dead_and_its_record_then_wins(site, cluster):
    isolate(site, "n6")
    site.controller.kill()
    gated = cluster.submit(job_objects("gated", 7, gated=True))
    landed = cluster.landing(gated)
    assert all("controller" in annotation(cluster, pod, "unplaced") for pod in gated)
    landed += cluster.landing(cluster.submit(job_objects("plain", 8)))
    assert sorted(landed) == sorted(set(NODES) - {"n6"})

    cluster.patch("/api/v1/nodes/n6", {"spec": {"taints": None}})
    cluster.patch("/api/v1/nodes/n7", {"spec": {"taints": [{"key": TAINT, "effect": "NoSchedule"}]}})
    site.controller.start()
    eventually(lambda: (cluster.taints("n6"), cluster.taints("n7")) == ([TAINT], []), 60)
    eventually(lambda: obedience(site) == {"n6": "obeyed"} and status(site).job_count == 2)


def test_pods_are_scheduled_with_the_adapter_dead_and_one_round_then_catches_up(site, cluster):
    isolate(site, "n8")
    site.adapter.kill()
    assert "n8" not in cluster.landing(cluster.submit(job_objects("plain", 2)))
    release(site, "n8")
    isolate(site, "n9", wait=False)
    assert obedience(site) == {"n8": "unknown", "n9": "unknown"}
    job = cluster.submit(job_objects("late", 2, gated=True))

    preview = operate("kubernetes", "run", *site.adapter.flags, "--once", "--dry-run").stdout
    for words in ("to take n9 out", "to bring n8 back", "default/late would be Placed"):
        assert words in preview
    assert (cluster.taints("n8"), cluster.taints("n9")) == ([TAINT], [])
    assert cluster.now(job[0])["spec"]["schedulingGates"]

    assert operate("kubernetes", "run", *site.adapter.flags, "--once").returncode == 0
    assert (cluster.taints("n8"), cluster.taints("n9")) == ([], [TAINT])
    assert obedience(site) == {"n9": "obeyed"}
    assert cluster.landing(job) == [annotation(cluster, pod, "node") for pod in job]

    site.controller.kill()
    job = cluster.submit(job_objects("last", 2, gated=True))
    assert operate("kubernetes", "run", *site.adapter.flags, "--once").returncode == 1
    assert "n9" not in cluster.landing(job)


def test_in_a_pod_it_uses_the_service_account(site, cluster, monkeypatch, tmp_path):
    (tmp_path / "token").write_text(cluster.token_of("hopsteer-adapter"))
    library = "kubernetes.config.incluster_config"
    monkeypatch.setattr(f"{library}.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(f"{library}.SERVICE_CERT_FILENAME", str(cluster.folder / "tls.crt"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.url.rpartition(":")[2])
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    occupy(cluster, "n1")
    result = site.controller.operate("kubernetes", "run", "--once", "--dry-run", "--json")
    assert json.loads(result.stdout)["job_count"] == 1


def test_an_account_without_the_role_is_told_what_it_lacks(site, cluster):
    cluster.create("/api/v1/namespaces/hopsteer/serviceaccounts", {"metadata": {"name": "nobody"}})
    kubeconfig = cluster.write_kubeconfig("nobody", cluster.token_of("nobody"))
    result = operate("kubernetes", "run", *site.adapter.flags, "--kubeconfig", kubeconfig, "--once")
    assert result.returncode == 1
    assert 'cannot list resource "nodes"' in result.stderr


def test_the_operator_sees_an_outage_of_the_api_server_and_the_cluster_then_converges(site, cluster):
    isolate(site, "n11")
    cluster.kill_api_server()
    try:
        assert "did not answer" in eventually(lambda: status(site).problem)
        release(site, "n11")
        isolate(site, "n12", wait=False)
        assert obedience(site) == {"n11": "unknown", "n12": "unknown"}
    finally:
        cluster.start_api_server()
    eventually(lambda: obedience(site) == {"n12": "obeyed"}, 60)
    assert (cluster.taints("n11"), cluster.taints("n12")) == ([], [TAINT])
