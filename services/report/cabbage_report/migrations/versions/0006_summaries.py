"""Add what the web pages need to be quick."""

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    pass
