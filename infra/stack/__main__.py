"""Install, start or stop the stack that outlives this command."""

import argparse
import shlex
import signal
import sys
from pathlib import Path

from filelock import FileLock

from infra.stack import Stack, StackError, tools
from infra.stack.part import BIN
from infra.stack.settings import write_private


def up(stack: Stack) -> None:
    tools.install()
    stack.start()
    lines = [f"unset {name}" for name in stack.conflicting]
    lines += [f"export {name}={shlex.quote(value)}" for name, value in stack.variables.items()]
    lines.append(f'export PATH={shlex.quote(str(BIN))}:"$PATH"')
    write_private(file := stack.folder / "env", "\n".join(lines) + "\n")
    print(f"""The stack is up, on loopback. To run a study:

  source {shlex.quote(str(file))}
  ray job submit -- python jobs/promptcraft_grid.py

MLflow  {stack.settings.url("mlflow")}
Ray     {stack.settings.url("dashboard")}  (`ray get-auth-token` prints its token)
S3      {stack.settings.url("s3")}

`make stack-down` stops it. Its data stay in {stack.folder}.""")


def main() -> None:
    parser = argparse.ArgumentParser("python -m infra.stack", description=__doc__)
    parser.add_argument("action", choices=["tools", "up", "down"])
    parser.add_argument("--folder", type=Path, default=tools.FOLDERS.user_state_path)
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a start cleans up
    try:
        if options.action == "tools":
            return tools.install()
        with FileLock(options.folder / "lock"):
            stack = Stack(options.folder)
            if options.action == "up":
                up(stack)
            else:
                stack.stop()
    except StackError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted.")


if __name__ == "__main__":
    main()
