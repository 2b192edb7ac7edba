"""Imports PyTorch, and refuses one that is too old before its differences show as odd errors."""

import re

import torch

OLDEST = (2, 13)

if tuple(int(number) for number in re.findall(r"\d+", torch.__version__)[:2]) < OLDEST:
    raise ImportError(
        f"Stator needs PyTorch {OLDEST[0]}.{OLDEST[1]} or later, and this is {torch.__version__}."
    )
