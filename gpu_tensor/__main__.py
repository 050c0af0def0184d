"""The command line: `python -m gpu_tensor run`, `check`, `tune` and `extra`."""

import argparse
import sys

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m gpu_tensor")
    parser.add_argument(
        "command",
        choices=("run", "check", "tune", "extra"),
        help="run: run a PyTorch program with gpu_tensor as its torch; "
        "check: test every kernel on this GPU; tune: find its fastest matmul kernels; "
        "extra: name the pip extra that suits this machine, if it has a driver",
    )
    command = parser.parse_args(sys.argv[1:2]).command
    if command == "run":
        from gpu_tensor.compat.run import main
    elif command == "check":
        from gpu_tensor.backends.cuda.checks.report import main
    elif command == "tune":
        from gpu_tensor.backends.cuda.tuning.command import main
    else:
        from gpu_tensor.backends.cuda.runtime.packages import main
    sys.exit(main(sys.argv[2:]))
