"""pip installs the package from `pyproject.toml`, and colcon builds it from `CMakeLists.txt`."""

from setuptools import setup

setup()
