"""Imported by the fork server of `cli_process`: loads what most commands need."""

import gc
from importlib import import_module

from progverify.prove.plant.methods import load_engines

for module in ("cli.application", "api.recheck", "api.run", "api.synthesis", "api.verification"):
    import_module(f"progverify.{module}")
load_engines()
gc.freeze()
