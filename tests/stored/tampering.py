"""Changes to a run folder that need no key. Each is made in round 2, in the first node's copy."""

import json
import sqlite3
from contextlib import closing


def _sql(run, statement, *values, node=0):
    path = run / "nodes" / str(node) / "chain.sqlite"
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def _flipped(content, place):
    changed = bytearray(content)
    changed[place] ^= 1
    return bytes(changed)


def _blob(run, blob_hash):
    (file,) = (run / "nodes" / "0" / "blobs").rglob(f"{blob_hash}*")
    return file


def _sealed_update(run):
    ((data,),) = _sql(run, "SELECT data FROM logs WHERE height = 3 AND position = 0")
    return data[:32].hex()


def _model(run):
    ((data,),) = _sql(run, "SELECT data FROM logs WHERE height = 4 ORDER BY position DESC LIMIT 1")
    return data[-32:].hex()


def changed_update(run):
    file = _blob(run, _sealed_update(run))
    file.write_bytes(_flipped(file.read_bytes(), -4))


def removed_update(run):
    _blob(run, _sealed_update(run)).unlink()


def changed_model(run):
    file = _blob(run, _model(run))
    file.write_bytes(_flipped(file.read_bytes(), -4))


def changed_event(run):
    place = "WHERE height = 4 AND position = 1"
    ((data,),) = _sql(run, f"SELECT data FROM logs {place}")
    _sql(run, f"UPDATE logs SET data = ? {place}", _flipped(data, 63))


def _rewrite_block(run, change):
    ((content,),) = _sql(run, "SELECT certified FROM blocks WHERE height = 4")
    _sql(run, "UPDATE blocks SET certified = ? WHERE height = 4", change(content))


def changed_block(run):
    """It names the initial model as the round's result."""
    first = json.loads((run / "genesis.json").read_text())["start"]["model"]
    model = _model(run)
    _rewrite_block(run, lambda content: content.replace(model.encode(), first.encode()))


def changed_certificate(run):
    _rewrite_block(run, lambda content: _flipped(content, -10))


def cut_chain(run):
    """In every copy, or the others would make up for it."""
    for node in (run / "nodes").iterdir():
        for table in ("blocks", "headers", "logs"):
            _sql(run, f"DELETE FROM {table} WHERE height > 2", node=node.name)


def changed_genesis(run):
    genesis = json.loads((run / "genesis.json").read_text())
    genesis["members"][1]["samples"] += 1
    (run / "genesis.json").write_text(json.dumps(genesis))


TAMPERS = {
    tamper.__name__: tamper
    for tamper in (
        changed_update,
        removed_update,
        changed_model,
        changed_event,
        changed_block,
        changed_certificate,
        cut_chain,
        changed_genesis,
    )
}
