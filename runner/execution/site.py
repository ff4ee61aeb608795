"""What a worker must share with the driver: the code, the store, and the user's files."""

import socket
from dataclasses import dataclass

from runner import locations, provenance, s3
from runner.errors import RunError
from runner.store.places import check_writable


@dataclass(frozen=True)
class Site:
    code: str
    store: str
    marker: str
    """A file that the driver has just put in the store."""
    files: tuple[str, ...] = ()

    def problem(self) -> str | None:
        """Why this process must not work for the driver, with the fix."""
        node = f"The node {socket.gethostname()}"
        if provenance.source_digest() != self.code:
            return (
                f"{node} has other clipskew code than the driver, in {provenance.PACKAGE}. Install "
                "one version everywhere, or submit from the checkout with --working-dir ."
            )
        try:
            for file in (self.marker, *self.files):
                if not locations.is_file(file):
                    what = f"the store {self.store}" if file == self.marker else file
                    return f"{node} can't see {what}. Put it on S3, or on a disk that all share."
            check_writable(self.store)
        except (OSError, RunError) as error:
            return f"{node} can't use what the driver can. {error}"
        return None

    def admit(self) -> str | None:
        """`problem`, for a worker. One that starts while S3 is down waits for it."""
        s3.known_to_work.set()
        return self.problem()
