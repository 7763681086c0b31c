from pathlib import Path

import pytest
import torch

SHARED = Path(__file__).parents[2] / "shared"

torch.set_num_threads(1)  # the tests run in parallel


def shared(relative):
    if not (SHARED / relative).exists():
        pytest.skip(f"needs ../shared/{relative} beside the checkout")
    return SHARED / relative


@pytest.fixture(scope="session")
def loda_folder():
    return shared("data/loda")


@pytest.fixture(scope="session")
def tables_folder():
    return shared("data/tables")


@pytest.fixture(scope="session")
def reference_folder():
    return shared("reference/generativead")
