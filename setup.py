"""Installs the top-level code folders under one name. pyproject.toml could only list their packages one by one."""

from setuptools import find_packages, setup

FOLDERS = {"treetune": "app"} | {
    f"treetune.{name}": name for name in ("inputs", "models", "reports", "search", "workers")
}

setup(
    package_dir=FOLDERS,
    packages=[*FOLDERS, *(f"{package}.{inner}" for package, at in FOLDERS.items() for inner in find_packages(at))],
)
