"""Installs the two Julias that the tests use, from conda-forge, into .tools."""

import asyncio
from pathlib import Path

import rattler

TOOLS = Path(__file__).parents[1] / ".tools"
JULIAS = {"julia-1.6": "julia=1.6", "julia-current": "julia>=1.10"}


async def install(folder: Path, specification: str) -> None:
    finished = folder / ".installed"
    if not finished.exists():
        print(f"installing {specification} into {folder}", flush=True)
        machine = rattler.VirtualPackage.detect()
        packages = await rattler.solve(["conda-forge"], [specification], virtual_packages=machine)
        await rattler.install(packages, folder, show_progress=False)
        finished.touch()


for name, specification in JULIAS.items():
    asyncio.run(install(TOOLS / name, specification))
