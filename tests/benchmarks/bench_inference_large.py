"""The ecdl stage on 900 maps of the size of a brain at 2 mm, which must fit in 4 GB."""

from tests.benchmarks.bench_inference import command_row


def main():
    command_row(900, (62, 62, 61))


if __name__ == "__main__":
    main()
