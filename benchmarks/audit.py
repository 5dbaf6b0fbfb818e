"""Decides `eventually solved` for Karel programs that were published as solutions.

    python benchmarks/audit.py PROGRAMS.jsonl [default | sizes] [TASK]...

Each line has an `id`, a `task` and a `program`, and perhaps the answers `solves_every_world` (at
the default size) and `fails_at_size`. Any verdict that contradicts an answer is listed.
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

from common import measure_call, print_table

import progverify

VERDICTS = ("proved", "refuted", "unknown")


def audit_programs(title, records, list_ranges, timeout, is_contradicted):
    def build_spec(task):
        lines = [f"use karel.{task}", *list_ranges(task), "property solves: eventually solved"]
        return progverify.parse_spec("\n".join(lines), task)

    specs = {task: build_spec(task) for task in {x["task"] for x in records}}
    pairs = [(specs[x["task"]], progverify.parse_policy(x["program"])) for x in records]
    seconds, results = measure_call(list, progverify.verify_many(pairs, timeout=timeout))
    counts, seconds_by_task = defaultdict(Counter), Counter()
    for record, result in zip(records, results, strict=True):
        counts[record["task"]][result.verdict] += 1
        seconds_by_task[record["task"]] += result.seconds
        if result.verdict == "unknown" or is_contradicted(record, result.verdict):
            mark = "CONTRADICTED " if is_contradicted(record, result.verdict) else ""
            print(f"{mark}{record['id']} {record['task']}: {result.verdict}", file=sys.stderr)
    rows = [
        [task, x.total(), *(x[v] for v in VERDICTS), seconds_by_task[task]]
        for task, x in counts.items()
    ]
    rows.append(["all", *(sum(column) for column in list(zip(*rows, strict=True))[1:])])
    print_table(
        f"{title}, in {seconds:.0f} s", ["task", "programs", *VERDICTS, "their seconds"], rows
    )


def audit_default_size(records):
    def is_contradicted(record, verdict):
        expected = {True: "proved", False: "refuted"}.get(record.get("solves_every_world"))
        return expected not in (None, verdict)

    audit_programs("Every world of the default size", records, lambda _: [], 60, is_contradicted)


def audit_all_sizes(records):
    def list_ranges(task):
        names = ["size"] if task == "stair_climber" else ["height", "width"]
        return [f"param {name} in 7.." for name in names]

    def is_contradicted(record, verdict):
        fails = record.get("fails_at_size") or record.get("solves_every_world") is False
        return bool(fails) and verdict != "refuted"

    records = [x for x in records if x["task"] != "clean_house"]
    audit_programs(
        "Every size from 7 up, with 10 s each", records, list_ranges, 10, is_contradicted
    )


if __name__ == "__main__":
    path, *words = sys.argv[1:]
    parts = {"default": audit_default_size, "sizes": audit_all_sizes}
    tasks = set(words) - parts.keys()
    published = [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]
    for name in [word for word in words if word in parts] or parts:
        parts[name]([x for x in published if x["task"] in tasks or not tasks])
