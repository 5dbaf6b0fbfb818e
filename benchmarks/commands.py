"""The time of each command and of its Python function, at a usual size and at ten times that.

    python benchmarks/commands.py [COMMAND...]

Cold is a whole process with an empty cache, warm is one with a full cache, and the function's time
is that of a second call. The baseline is a process that only imports numpy.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from urllib.request import Request, urlopen

from common import measure_call, measure_process, print_table
from controllers import build_tree_text

import progverify
from progverify import fuzz

BOX = "".join(f"input x{n} in [-1, 1]\n" for n in range(4)) + "action u\n"


def build_dtcontrol_tree(rng, leaves):
    if leaves == 1:
        return {"children": [], "actual_label": [f"{rng.random():.3}"]}
    sides = {"true": leaves // 2, "false": leaves - leaves // 2}
    return {
        "split": {
            "lhs": {"coeff": 1, "var": rng.randrange(4)},
            "op": "<=",
            "rhs": rng.random(),
        },
        "children": [build_dtcontrol_tree(rng, y) | {"edge_label": x} for x, y in sides.items()],
    }


def prepare_jobs(scale):
    """Writes the inputs. Gives each job's usual size, its command and its function."""
    rng, pv = random.Random(), progverify
    Path("box.spec").write_text(BOX + "property bounded: always abs(u) <= 1", encoding="utf-8")
    Path("tree.ctl").write_text(
        build_tree_text(rng, [(-1.0, 1.0)] * 4, 100 * scale), encoding="utf-8"
    )
    Path("tree.json").write_text(
        json.dumps(build_dtcontrol_tree(rng, 100 * scale)), encoding="utf-8"
    )
    pv.verify("box.spec", "tree.ctl")[0].certificate.save("proof.json")
    Path("field.spec").write_text(
        "use karel.harvester\nproperty reaps: eventually solved", encoding="utf-8"
    )
    programs = [f"{n}.karel" for n in range(10 * scale)]
    for name in programs:
        calls = rng.choices(["move", "turnLeft", "turnRight", "pickMarker"], k=8)
        Path(name).write_text(f"DEF run m( REPEAT R=9 r( {' '.join(calls)} r) m)", encoding="utf-8")
    bounds = (f"property p{n}: always abs(omega) < {n + 1}\n" for n in range(2 * scale))
    Path("many.spec").write_text("use examples.pendulum\n" + "".join(bounds), encoding="utf-8")
    episodes, candidates, steps = 1_000 * scale, 20_000 * scale, 10 * scale
    training = {"steps": steps, "programs": 200 * steps}
    return {
        "verify": (
            "100 leaves",
            "verify box.spec tree.ctl",
            lambda: pv.verify("box.spec", "tree.ctl"),
        ),
        "verify, Karel": (
            "10 programs",
            f"verify field.spec {' '.join(programs)}",
            lambda: list(pv.verify_many([("field.spec", x) for x in programs])),
        ),
        "verify --report": (
            "2 properties",
            "verify many.spec --report r.html",
            lambda: pv.write_report(pv.verify("many.spec"), "r.html"),
        ),
        "recheck": ("100 leaves", "recheck proof.json", lambda: pv.recheck("proof.json")),
        "run": (
            "1,000 episodes",
            f"run examples.servo --episodes {episodes}",
            lambda: pv.run("examples.servo", episodes=episodes),
        ),
        "run, Karel": (
            "1,000 episodes",
            f"run examples.shuttle --episodes {episodes}",
            lambda: pv.run("examples.shuttle", episodes=episodes),
        ),
        "synthesize": (
            "300 candidates",
            f"synthesize pendulum -o s.ctl --candidates {300 * scale}",
            lambda: pv.synthesize("pendulum", "s.ctl", candidates=300 * scale),
        ),
        "synthesize, Karel": (
            "20,000 candidates",
            f"synthesize karel.one_stroke -o s.karel --candidates {candidates}",
            lambda: pv.synthesize("karel.one_stroke", "s.karel", candidates=candidates),
        ),
        "embed": (
            "10 steps",
            "embed -o e.safetensors" + "".join(f" --option {x}={y}" for x, y in training.items()),
            lambda: pv.train_embedding("e.safetensors", options=training),
        ),
        "import": (
            "100 leaves",
            "import tree.json box.spec -o i.ctl",
            lambda: pv.import_policy("tree.json", "box.spec", "i.ctl"),
        ),
        "export": (
            "100 leaves",
            "export box.spec --policy tree.ctl --to c",
            lambda: pv.export("box.spec", "tree.ctl", to="c"),
        ),
        "fuzz": (
            "10 cases",
            f"fuzz --law runner --examples {10 * scale} --seed 0",
            lambda: fuzz.check([fuzz.LAWS["runner"]], examples=10 * scale),
        ),
        "fmt": ("100 leaves", "fmt tree.ctl", lambda: pv.format_file("tree.ctl")),
        "list": ("", "list", pv.list_specs),
    }


def measure_server():
    """The seconds until it listens, and those of a Submit."""
    command, start_time = (
        [sys.executable, "-m", "progverify", "serve", "--port=0"],
        time.perf_counter(),
    )
    body = {"spec": "karel.maze", "text": "DEF run m( move turnLeft m)", "seed": 0}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        address, ready = server.stdout.readline().split()[0], time.perf_counter() - start_time
        headers = {"Content-Type": "application/json"}
        request = Request(address + "api/submit", json.dumps(body).encode(), headers)
        seconds = measure_call(lambda: urlopen(request).read())[0]
        server.terminate()
    return ready, seconds


def measure_job(command, function):
    with tempfile.TemporaryDirectory() as cache:
        cold = measure_process(*command.split(), cache=cache)
    function()
    return cold, measure_process(*command.split()), measure_call(function)[0]


def main():
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        jobs_by_directory = {}
        for directory, scale in ((small, 1), (large, 10)):
            with chdir(directory):
                jobs_by_directory[directory] = prepare_jobs(scale)
        rows = []
        # A process that has loaded torch is slower to fork, so `embed` comes last.
        for name in sorted(sys.argv[1:] or jobs_by_directory[small], key=lambda x: x == "embed"):
            rows.append([name, jobs_by_directory[small][name][0]])
            for directory, named_jobs in jobs_by_directory.items():
                with chdir(directory):
                    rows[-1] += measure_job(*named_jobs[name][1:])
            print(rows[-1], file=sys.stderr, flush=True)
    headings = ["Cold", "Warm", "Function"]
    print_table("Seconds", ["Command", "Size", *headings, *(f"10x: {x}" for x in headings)], rows)
    baseline = measure_call(subprocess.run, [sys.executable, "-c", "import numpy"])[0]
    print_table(
        "Seconds", ["", "Baseline", "serve: ready", "Submit"], [["", baseline, *measure_server()]]
    )


if __name__ == "__main__":
    main()
