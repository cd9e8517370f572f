import json
import socket
import time
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from fedquorum.audit.following import LOOK_SECONDS
from fedquorum.cli.main import main
from fedquorum.node.events import Refused
from fedquorum.node.folder import RunFolder
from tests.support.reports import Replay, append_events, live_run, served

fetch = build_opener(ProxyHandler({})).open


def call(url, method):
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method}).encode()
    return json.load(fetch(url, body))["result"]


def test_a_growing_run_is_followed_and_only_changes_are_sent(tmp_path_factory, tmp_path):
    replay = Replay(live_run(tmp_path_factory), tmp_path / "run")
    with served(replay.path) as url:

        def poll(news):
            time.sleep(LOOK_SECONDS)
            return json.load(fetch(f"{url}/figures?since={news['version']}"))

        news = poll({"version": "another-1"})
        assert (news["is_whole"], news["rounds"], call(url, "eth_blockNumber")) == (True, [], "0x0")
        for number, planned in ((1, 2), (2, 2), (3, 4)):
            replay.advance()
            news = poll(news)
            assert [each["round"] for each in news["rounds"]] == [number]
            assert news["view"]["progress"] == f"{number} of {planned} rounds settled"
            assert call(url, "eth_blockNumber") == hex(2 * number)
        assert poll(news) == {"version": news["version"]}

        append_events(RunFolder(replay.path), 1, [Refused(1, 0, "late"), Refused(4, 0, "early")])
        news = poll(news)
        assert [each["round"] for each in news["rounds"]] == [1]
        assert "early" in news["view"]["unsettled"][0]["text"]

        for request, status in (
            (f"{url}/rounds/4", 404),
            (f"{url}/rounds/0", 404),
            (f"{url}/genesis.json", 404),
            (Request(f"{url}/figures", headers={"Host": "other.example"}), 403),
        ):
            with pytest.raises(HTTPError, match=str(status)):
                fetch(request)


def test_a_port_in_use_is_named(tmp_path_factory, capsys):
    path = str(live_run(tmp_path_factory).path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert main(["serve", path, "--port", port]) == 2
    assert f"port {port}: Address already in use; choose another --port" in capsys.readouterr().err
    assert main(["serve", path, "--port", "70000"]) == 2
