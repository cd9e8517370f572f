"""What is asked of a stored run: once of the release that wrote it, and by the tests ever after.

Only commands and the documented API are used, so that every release can be asked alike.
"""

import csv
import hashlib
import io
import json
import re
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager, redirect_stdout
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from eth_utils import keccak

import fedquorum
from fedquorum.cli.main import main

LEDGER = "0x0000000000000000000000000000000000001002"


def command(*words):
    with redirect_stdout(io.StringIO()) as output:
        status = main(list(map(str, words)))
    return status, output.getvalue()


def output_of(*words):
    status, output = command(*words)
    assert status == 0, output
    return output


def history(location):
    return list(csv.DictReader(io.StringIO(output_of("history", location, "--format=csv"))))


def explanations(location):
    found = json.loads(output_of("history", location, "--explain", "--format=json"))
    for explanation in found:
        explanation.pop("sentences", None)
    return found


def audit(location, *options):
    """The findings and the exit status, without the prose."""
    status, output = command("audit", location, "--format=json", *options)
    findings = json.loads(output)
    for prose in ("checked", "unchecked", "notes"):
        del findings[prose]
    if fault := findings["fault"]:
        findings["fault"] = {key: fault[key] for key in ("field", "round", "device")}
    return findings | {"status": status}


def report(run):
    summary = json.loads(output_of("report", run, "--format=json"))
    for incident in summary["incidents"]:
        del incident["text"]
    return summary


def export(run, *options):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.safetensors")
        output_of("export", run, "--to", file, *options)
        return hashlib.sha256(file.read_bytes()).hexdigest()


def reading(run, parts):
    """What the commands that change nothing say. `parts` is the run's own parts, if it exists."""
    return {
        "history": history(run),
        "explanations": explanations(run),
        "audit": audit(run),
        "audit with parts": audit(run, "--parts", parts) if parts.exists() else None,
        "report": report(run),
        "export": export(run),
        "export of round 1": export(run, "--round=1"),
    }


def pruning(run):
    pruned = fedquorum.prune(run, keep=1)
    return {
        "through": pruned.through,
        "files": pruned.files,
        "bytes": pruned.bytes,
        "audit": audit(run),
        "export": export(run),
    }


@contextmanager
def served(run):
    words = [sys.executable, "-P", "-m", "fedquorum", "serve", run, "--port=0"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        try:
            found = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in server.stdout)
            yield next(filter(None, found)).group()
        finally:
            server.kill()


def rpc(url, method, *params):
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request("POST", "/", request, {"Content-Type": "application/json"})
        answer = json.load(connection.getresponse())
    assert "error" not in answer, answer
    return answer["result"]


def ledger_view(url, signature, *numbers, block="latest"):
    data = keccak(text=signature)[:4] + b"".join(number.to_bytes(32) for number in numbers)
    return rpc(url, "eth_call", {"to": LEDGER, "data": f"0x{data.hex()}"}, block)


def chain(url, height):
    """What JSON-RPC says of the blocks up to this one. Later blocks change none of it."""
    last, numbers = hex(height), [hex(number) for number in range(height + 1)]
    blocks = [rpc(url, "eth_getBlockByNumber", number, True) for number in numbers]
    transactions = [each["hash"] for block in blocks for each in block["transactions"]]
    return {
        "chain id": rpc(url, "eth_chainId"),
        "blocks": blocks,
        "by hash": [rpc(url, "eth_getBlockByHash", b["hash"], False)["number"] for b in blocks],
        "receipts": [rpc(url, "eth_getTransactionReceipt", each) for each in transactions],
        "logs": rpc(url, "eth_getLogs", {"fromBlock": "0x0", "toBlock": last}),
        "latest_round": [ledger_view(url, "latest_round()", block=number) for number in numbers],
        "model_hash": [
            ledger_view(url, "model_hash(uint256)", number, block=last)
            for number in range(height // 2 + 1)
        ],
        "certified": [rpc(url, "fedquorum_getCertifiedBlock", number) for number in numbers[1:]],
    }


def serving(run):
    with served(run) as url:
        height = int(rpc(url, "eth_blockNumber"), 16)
        return {
            "height": height,
            "chain": chain(url, height),
            "genesis": rpc(url, "fedquorum_genesis"),
            "contracts": rpc(url, "fedquorum_contracts"),
            "pruned through": rpc(url, "fedquorum_prunedThrough"),
            "history": history(url),
            "audit": audit(url),
        }
