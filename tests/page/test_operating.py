"""An operator's work, in Chromium, on a real controller with 16 scripted hosts."""

import re
from dataclasses import replace
from types import SimpleNamespace
from urllib.parse import quote, urlencode

import httpx
import pytest

from hopsteer_topology.generators import LeafSpine
from tests.support.browser import chromium, expect, has, sign_out, tab, vertex, wire
from tests.support.busy_fabric import Traffic, served
from tests.support.daemons import eventually

pytestmark = chromium

JOB = "<img src=x onerror=alert(1)>\"a\" & 'b' #%2F"
REASON = "</p><script>alert(1)</script>\n<b>bad</b> \"optic\" & 'cable' \\ `rm` ${x}"
HOST = "n 2,#%ü"
ODD_NAMES = {"host2": HOST, "host13": ".."}
FAULTY = "leaf0 -> spine1"


@pytest.fixture(scope="module")
def fabric(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    plain = LeafSpine(leaves=4, spines=2, hosts_per_leaf=4).build()
    traffic = Traffic(replace(plain, hosts=[ODD_NAMES.get(host, host) for host in plain.hosts]))
    for source in range(16):
        job = JOB if source < 4 else "vision"
        for spine, offset in (("spine0", 4), ("spine1", 8)):
            traffic.add(job, source, (source + offset) % 16, gbps=10, via=spine)
    with served(folder, traffic) as url:
        tokens = {role: (folder / f"{role}.token").read_text().strip() for role in ("operator", "viewer")}
        headers = {"Authorization": f"Bearer {tokens['operator']}"}
        with httpx.Client(base_url=f"{url}/api/v1", headers=headers, trust_env=False, timeout=60) as api:
            yield SimpleNamespace(url=url, tokens=tokens, traffic=traffic, api=api)


@pytest.fixture(scope="module")
def shared_tab(browser, fabric):
    """Loading the page costs as much as a test does."""
    with tab(browser, fabric.url, viewport={"width": 1280, "height": 640}) as opened:
        yield opened


@pytest.fixture
def page(shared_tab, fabric):
    yield shared_tab
    sign_out(shared_tab)
    fabric.traffic.losses.clear()
    fabric.traffic.queues.clear()
    for subject in isolated(fabric):
        fabric.api.delete(f"isolations/{quote(subject)}").raise_for_status()


def visit(page, fabric, role="operator", **place):
    page.goto(f"{fabric.url}/#{urlencode({'token': fabric.tokens[role], **place})}")


def isolated(fabric):
    return {each["subject"]: each for each in fabric.api.get("isolations").json()["isolations"]}


def test_a_node_is_isolated_and_released_and_peoples_text_stays_text(page, fabric):
    visit(page, fabric)
    vertex(page, HOST).click()
    page.get_by_role("button", name="Isolate…").click()
    dialog, panel = page.get_by_role("dialog"), page.locator("#panel")
    expect(dialog).to_contain_text("1 of 16 in all; the cap is 1")
    expect(dialog).to_contain_text(JOB)
    dialog.get_by_label("Reason").fill(REASON)
    assert isolated(fabric) == {}
    dialog.get_by_role("button", name="Isolate").click()

    expect(vertex(page, HOST).locator(".mark.isolated")).to_be_visible()
    assert isolated(fabric)[HOST]["reason"] == REASON
    assert panel.locator(".isolation .verbatim").inner_text() == REASON
    expect(page.locator("#events")).to_contain_text(f"by operator.token: {REASON}")
    assert page.locator("main").locator("img, script, b").count() == 0

    panel.get_by_role("button", name=f"Release {HOST}").click()
    dialog.get_by_label("Reason").fill(REASON)
    dialog.get_by_role("button", name="Release").click()
    expect(vertex(page, HOST).locator(".mark")).to_have_count(0)
    assert isolated(fabric) == {}
    record = fabric.api.get("audit").json()["records"][0]
    assert (record["action"], record["subject"], record["reason"]) == ("release", HOST, REASON)

    page.locator("#jobs").get_by_text(JOB).click()
    expect(page.get_by_role("link", name=f"Isolated {HOST}")).to_have_attribute("href", re.compile("host="))
    page.reload()
    expect(page.locator("#panel-title")).to_have_text(JOB)
    expect(panel.locator(".answer")).to_contain_text(JOB)
    expect(wire(page, "leaf0 -> spine0")).to_have_class(has("of-job"))
    expect(wire(page, "leaf1 -> spine0")).not_to_have_class(has("of-job"))


def test_a_host_whose_name_is_dots_is_released(page, fabric):
    fabric.api.post("isolations", json={"node": "..", "reason": "odd"}).raise_for_status()
    visit(page, fabric, host="..")
    page.locator("#panel").get_by_role("button", name="Release ..").click()
    page.get_by_role("dialog").get_by_role("button", name="Release").click()
    eventually(lambda: not isolated(fabric))


def test_passing_a_cap_takes_force_and_a_viewer_is_offered_nothing(page, fabric):
    fabric.api.post("isolations", json={"node": "host9", "reason": "first"}).raise_for_status()
    visit(page, fabric, host="host5")
    page.get_by_role("button", name="Isolate…").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Reason").fill("second")
    dialog.get_by_label("Ends").select_option("After 1 hour")
    expect(dialog).to_contain_text("This passes a cap")
    expect(dialog.get_by_role("button", name="Isolate")).to_be_disabled()
    dialog.get_by_label("Force it past the cap").check()
    dialog.get_by_role("button", name="Isolate").click()
    expect(page.get_by_role("button", name="Release host5")).to_be_visible()
    forced = isolated(fabric)["host5"]
    assert forced["is_forced"]
    assert forced["expires_ns"] - forced["since_ns"] == pytest.approx(3600e9)

    for host, sign in (("host5", ".isolation"), ("host6", ".answer")):
        visit(page, fabric, "viewer", host=host)
        expect(page.locator(".caller")).to_contain_text("viewer")
        expect(page.locator("#panel-title")).to_have_text(host)
        expect(page.locator(sign)).to_be_visible()
        expect(page.get_by_role("button", name=re.compile("Isolate…|Release"))).to_have_count(0)


def test_a_link_is_isolated_and_released_with_the_keyboard_alone(page, fabric):
    visit(page, fabric)
    expect(vertex(page, "spine0")).to_be_visible()
    page.keyboard.press("?")
    expect(page.get_by_role("dialog", name="Keyboard")).to_contain_text("Next open incident")
    page.keyboard.press("Escape")
    page.keyboard.press("m")
    for key, label in (("ArrowRight", "host1"), ("ArrowUp", "leaf0"), ("ArrowRight", "leaf1")):
        page.keyboard.press(key)
        expect(vertex(page, label)).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#panel").get_by_role("link", name="leaf1 → spine0")).to_be_visible()

    page.keyboard.press("/")
    page.keyboard.type("leaf2 -> spine0\n")
    expect(page.get_by_role("button", name="Isolate…")).to_be_visible()
    expect(page.locator("#panel-title")).to_have_text("leaf2 → spine0")
    page.keyboard.press("i")
    expect(page.get_by_role("dialog")).to_contain_text("50% of the capacity out of leaf2")
    page.keyboard.type("dirty, in rack 0")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(wire(page, "leaf2 -> spine0")).to_have_class(has("isolated"))
    expect(wire(page, "spine0 -> leaf2")).not_to_have_class(has("isolated"))
    assert isolated(fabric)["leaf2 -> spine0"]["reason"] == "dirty, in rack 0"

    expect(page.get_by_role("button", name="Release leaf2")).to_be_visible()
    page.keyboard.press("r")
    expect(page.get_by_role("dialog").get_by_label("Reason")).to_be_focused()
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(wire(page, "leaf2 -> spine0")).not_to_have_class(has("isolated"))
    page.keyboard.press("Escape")
    expect(page.locator("#panel-title")).to_have_text("Needs attention")


def test_it_works_behind_a_path_prefix_and_an_address_that_names_nothing_says_so(browser, fabric):
    with tab(browser, f"{fabric.url}/hopsteer", may_log="status of 404") as page:
        page.route("**/*", lambda route: route.continue_(url=route.request.url.replace("/hopsteer/", "/")))
        page.goto(f"{fabric.url}/hopsteer/#token={fabric.tokens['viewer']}&host=host99")
        expect(page.locator("#panel")).to_contain_text("did you mean host9?")
        expect(vertex(page, "host9")).to_be_visible()

        # Just after a restart the controller may not know a link, and only it can place one named by IDs.
        page.route("**/map?reveal=switch*", lambda route: route.fulfill(status=404), times=1)
        link = f"{fabric.url}/hopsteer/#link=switch+1+port+5"
        with page.expect_response(lambda response: "reveal=switch" in response.url):
            page.goto(link)
        expect(page.locator(".stage")).to_have_attribute("aria-busy", "false")
        page.get_by_role("link", name="Clear the selection").click()
        expect(page.locator("#panel-title")).to_have_text("Needs attention")
        page.goto(link)
        expect(wire(page, "leaf0 -> spine0")).to_have_class(has("selected"))


def test_a_fault_appears_on_the_map_and_disturbs_nothing_that_the_viewer_holds(page, fabric):
    visit(page, fabric, switch="leaf0")
    expect(page.locator(".verdict")).to_contain_text("No trouble seen")
    expect(wire(page, FAULTY)).to_have_class(has("healthy"))
    held = page.locator("#panel").get_by_role("link", name="leaf0 → host3")
    held.focus()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('.tile .value'))")
    places = "[...document.querySelectorAll('main > *, .box')].map((e) => e.getBoundingClientRect().toJSON())"
    before = page.evaluate(places), page.evaluate("getSelection().toString()")
    assert before[1].strip() == "48"

    fabric.traffic.losses[fabric.traffic.link("leaf0", "spine1")] = 0.02
    expect(wire(page, FAULTY)).to_have_class(has("degraded"))
    expect(wire(page, FAULTY).locator(".stroke")).not_to_have_css("stroke-dasharray", "none")
    expect(wire(page, "spine1 -> leaf0")).to_have_class(has("healthy"))
    expect(page.locator(".verdict")).to_contain_text("1 fault open")
    expect(page.locator("#events")).to_contain_text("Silent loss, open")
    expect(page.locator("#panel .answer")).to_contain_text("silent loss")
    expect(held).to_be_focused()
    assert (page.evaluate(places), page.evaluate("getSelection().toString()")) == before
    assert page.locator("#panel .scroll").evaluate("(panel) => panel.scrollTop") > 0

    page.locator("#map").get_by_role("button", name="leaf0 → spine1; degraded").click()
    expect(page.locator(".chart.loss_ratio strong")).to_have_text("2%")
    expect(page.locator("#panel")).to_contain_text("Check the optics")
    expect(page.get_by_role("region", name="Why")).to_contain_text("silent loss of")

    # These paths cannot tell it from the next link. That one's isolation must not pass for its own.
    fabric.api.post("isolations", json={"subject": "spine1 -> leaf2", "reason": "other"}).raise_for_status()
    expect(page.get_by_role("region", name="Related isolations")).to_contain_text("spine1 → leaf2")
    expect(page.get_by_role("button", name="Isolate…")).to_be_visible()
    expect(page.locator('[data-action="release"]')).to_have_count(0)


def test_congestion_does_not_crowd_a_past_fault_out_of_the_timeline(page, fabric):
    def incidents(**query):
        return fabric.api.get("incidents", params=query).json()["incidents"]

    traffic = fabric.traffic
    traffic.queues |= {traffic.link("leaf3", host): 300_000 for host in traffic.fabric.hosts[12:16]}
    traffic.losses[traffic.link("leaf1", "host5")] = 0.02
    (fault,) = eventually(lambda: incidents(host="host5", cause="silent_loss", only_open=True))
    traffic.losses.clear()
    eventually(lambda: not incidents(cause="silent_loss", only_open=True))
    eventually(lambda: len(incidents(only_open=True)) > 3)

    page.route(
        "**/incidents?*", lambda route: route.continue_(url=route.request.url.replace("size=200", "size=3"))
    )
    visit(page, fabric)
    expect(page.locator(f'#events .past a[href*="incident={fault["finding"]["id"]}&"]')).to_be_visible()
    expect(page.locator(".lanes .cut")).to_have_text("earlier ones not shown")
    page.unroute_all(behavior="wait")
