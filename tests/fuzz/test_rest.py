"""A short seeded run of schemathesis, and the token on every route. `make fuzz` runs all its phases."""

import re

import pytest

from tests.fuzz.rest import controller_with_traffic, run_schemathesis


@pytest.fixture(scope="module")
def controller(tmp_path_factory):
    with controller_with_traffic(tmp_path_factory.mktemp("rest")) as running:
        yield running


@pytest.fixture(scope="module")
def routes(controller):
    with controller.http(None) as anyone:
        paths = anyone.get("/openapi.json").json()["paths"]
    return [(method, path) for path, methods in paths.items() for method in methods]


def test_no_request_gets_a_server_error_or_an_answer_outside_the_schema(controller, routes):
    result, report = run_schemathesis(controller, "--phases=fuzzing", "--mode=positive", "-n3", "--no-shrink")
    assert result.returncode == 0, result.stdout
    assert report["operations"]["tested"] == len(routes) - 1  # the stream of events never ends


@pytest.mark.parametrize("header", [{}, {"Authorization": "Bearer " + "0" * 64}], ids=["none", "wrong"])
def test_only_the_health_check_answers_without_a_token(controller, routes, header):
    with controller.http(None) as anyone:
        statuses = {
            (method, path): anyone.request(method, re.sub("{.*}", "1", path), headers=header).status_code
            for method, path in routes
        }
    assert [route for route, status in statuses.items() if status != 401] == [("get", "/healthz")]
