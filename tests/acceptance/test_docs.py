"""The examples in the docs run, each page's in order and in one directory.

A block with a name after its language is saved as that file. In a `console` block each `$` line is
run, and must print what follows it. An `sh` block takes too long, so only its options are checked.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import progverify
from docs import generate_api
from progverify.cli.application import app
from tests.paths import ROOT_DIRECTORY

PAGES = sorted([ROOT_DIRECTORY / "README.md", *ROOT_DIRECTORY.glob("docs/**/*.md")])


def normalize_output(output):
    """Which method wins the race, and in what time, may differ."""
    return " ".join(re.sub(r"\(([a-z -]+,\s+)?[\d.]+\s+s\)", "", output).split())


def run_console(text):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for command, expected_output in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
        process = subprocess.run(
            command, shell=True, capture_output=True, text=True, env=os.environ | {"PATH": path}
        )
        assert process.returncode == ("refuted" in expected_output), process.stdout + process.stderr
        assert all(
            x.strip() in normalize_output(process.stdout)
            for x in normalize_output(expected_output).split("...")
        ), process.stdout


def check_options(text):
    commands = typer.main.get_command(app).commands
    for line in re.findall(r"^progverify (.*)", text, re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        commands[name].make_context(name, words)


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.stem)
def test_page_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, name, text in re.findall(r"(?ms)^```(\w+) ?(\S*)\n(.*?)^```", page.read_text()):
        if name:
            Path(name).write_text(text)
        elif language == "python":
            exec(text, {})
        elif language == "spec":
            assert all(progverify.verify(progverify.parse_spec(text)))
        elif language == "console":
            run_console(text)
        elif language == "sh":
            check_options(text)
        elif language != "text":
            assert progverify.parse_policy(text).tree


@pytest.mark.parametrize("page", PAGES, ids=lambda x: x.stem)
def test_page_links_resolve(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]+))?\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in titles]


def test_api_reference_matches_signatures():
    assert generate_api.OUTPUT_PATH.read_text() == generate_api.build_reference()
