"""Made-up traces, whose figures are known."""

import json
import random

HEADER = {"format": 1, "kind": "torch.dtr trace", "torch": "2.0.0+dtr.1"}
MIB = 2**20


def site(id_, code, file="train.py", function="forward"):
    line = {"file": file, "line": 10 + id_, "function": function, "code": code}
    return {"event": "site", "id": id_, **line}


def event(kind, t, used, device="cpu", **more):
    return {"event": kind, "t": t, "device": device, "used": used, **more}


def tensor(t, used, id_, size, site_id, op="aten::mm", **more):
    facts = {"op": op, "bytes": size, "site": site_id, "backward": False, "kept": None}
    return event("tensor", t, used, id=id_, **facts | more)


def encode(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


SMALL = [
    HEADER,
    site(1, "y = self.fc(x)"),
    site(2, "größe = y.relu()"),
    event("budget", 0.0, 0, bytes=8 * MIB),
    tensor(1.0, 4 * MIB, 7, 4 * MIB, 1),
    tensor(2.0, 6 * MIB, 8, 2 * MIB, 2, "aten::relu"),
    event("evict", 3.0, 2 * MIB, id=7),
    tensor(4.0, 3 * MIB, 9, MIB, 2, "aten::threshold_backward", backward=True, kept="it is pinned"),
    event("free", 5.0, MIB, id=8),
    event("replay", 6.0, 5 * MIB, op="aten::mm", ids=[7], seconds=0.25),
    event("memory", 7.0, 7 * MIB),
    event("evict", 8.0, 5 * MIB, id=1),
    event("budget", 9.0, 5 * MIB, bytes=None),
    {"event": "end", "t": 10.0},
]


def long_trace(events, lines=200):
    """Tensors come and go under a budget of 64 MiB, which one single event exceeds: 96 MiB."""
    choose = random.Random(0)
    records = [HEADER, *(site(n, f"x = layer{n}(x)") for n in range(lines))]
    records.append(event("budget", 0.0, 0, bytes=64 * MIB))
    resident, evicted = {}, {}
    for n in range(events):
        t, used = n / 1000, sum(resident.values())
        if n == events // 3:
            records.append(event("memory", t, 96 * MIB))
        elif used > 60 * MIB:
            id_ = choose.choice(list(resident))
            evicted[id_] = resident.pop(id_)
            records.append(event("evict", t, used - evicted[id_], id=id_))
        elif evicted and choose.random() < 0.4:
            id_, resident[id_] = evicted.popitem()
            used += resident[id_]
            records.append(event("replay", t, used, op="aten::mm", ids=[id_], seconds=0.0005))
        else:
            resident[n] = choose.randint(1, 4) * MIB
            records.append(tensor(t, used + resident[n], n, resident[n], n % lines))
    return [*records, {"event": "end", "t": events / 1000}]
