"""The encoding stage on a whole brain at 3 mm."""

from tests.benchmarks.bench_encoding import command_line


def main():
    command_line(3)
