"""Records, cases and verdicts."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_ROW_ID_TYPE = sa.BigInteger().with_variant(sa.Integer, "sqlite")


def _define_key(name: str, column_type: sa.types.TypeEngine) -> sa.Column:
    return sa.Column(name, column_type, primary_key=True, autoincrement=False)


def _define_required(column_type: sa.types.TypeEngine, *names: str) -> list[sa.Column]:
    return [sa.Column(name, column_type, nullable=False) for name in names]


def upgrade() -> None:
    op.create_table(
        "settings", _define_key("name", sa.Text()), *_define_required(sa.Text(), "value")
    )
    op.create_table(
        "events",
        _define_key("event", _ROW_ID_TYPE),
        *_define_required(sa.BigInteger(), "records"),
        *_define_required(sa.Text(), "kind", "detail"),
        *_define_required(sa.DateTime(), "at"),
        *_define_required(sa.Text(), "actor"),
    )
    op.create_table(
        "batches",
        _define_key("first", _ROW_ID_TYPE),
        *_define_required(sa.Integer(), "size", "flagged"),
        *_define_required(sa.LargeBinary(), "results", "records", "signals"),
    )
    op.create_table(
        "codes",
        _define_key("first", sa.BigInteger()),
        _define_key("field", sa.Text()),
        *_define_required(sa.LargeBinary(), "data"),
    )
    op.create_table(
        "deliveries",
        _define_key("token", sa.Text()),
        *_define_required(sa.Text(), "content"),
        sa.Column("name", sa.Text),
        *_define_required(sa.BigInteger(), "size"),
        *_define_required(sa.DateTime(), "at"),
        *_define_required(sa.Text(), "actor"),
        *_define_required(sa.LargeBinary(), "numbers"),
    )
    op.create_table(
        "joins",
        _define_key("place", sa.Integer()),
        *_define_required(sa.Text(), "name"),
        *_define_required(sa.LargeBinary(), "data"),
    )
    op.create_table(
        "cases",
        _define_key("number", _ROW_ID_TYPE),
        *_define_required(sa.Text(), "id"),
        *_define_required(sa.Double(), "score", "priority"),
        *_define_required(sa.Boolean(), "flagged"),
        sa.Column("amount", sa.Double),
        sa.Column("verdict", sa.Text),
        *_define_required(sa.Text(), "reasons"),
        sa.Column("learned_reasons", sa.Text),
    )
    op.create_index("cases_queue", "cases", ["verdict", "priority"])
    op.create_table(
        "verdicts",
        _define_key("event", sa.BigInteger()),
        _define_key("place", sa.Integer()),
        *_define_required(sa.BigInteger(), "number"),
        *_define_required(sa.Text(), "id"),
        sa.Column("verdict", sa.Text),
        sa.Column("previous", sa.Text),
        sa.Column("note", sa.Text),
    )
    op.create_index("verdicts_number", "verdicts", ["number"])
