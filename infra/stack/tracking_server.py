"""An MLflow server on PostgreSQL. Artifacts pass through it to S3, so clients need no keys."""

from infra.stack.part import BIN, Part, answers
from infra.stack.postgres import database_uri
from infra.stack.processes import Command
from infra.stack.s3 import BUCKET
from infra.stack.settings import HOST


class TrackingServer(Part):
    after = ("postgres",)
    uses = ("s3",)

    def variables(self) -> dict[str, str]:
        return {"MLFLOW_TRACKING_URI": self.settings.url("mlflow")}

    def prepare(self, environment: dict[str, str]) -> Command:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        options = [
            f"--host={HOST}",
            f"--port={self.settings.port('mlflow')}",
            "--workers=1",
            f"--backend-store-uri={database_uri(self.settings, 'postgresql+psycopg')}",
            f"--artifacts-destination=s3://{BUCKET}/mlflow",
        ]
        own = {
            "MLFLOW_S3_ENDPOINT_URL": self.settings.url("s3"),
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "PGPASSWORD": self.settings.secret("postgres"),
        }
        return Command([BIN / "mlflow", "server", *options], environment | own, self.folder)

    def works(self) -> bool:
        # Unlike /health, this reads the database.
        return answers(
            self.settings.port("mlflow"), "/api/2.0/mlflow/experiments/get?experiment_id=0"
        )
