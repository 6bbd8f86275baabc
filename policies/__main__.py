"""The policy pack's entry point. Pulumi runs it with the pack's directory as the working directory."""

import sys
from importlib import import_module
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parent.parent)
import_module("policies.pack").serve_policy_pack()
