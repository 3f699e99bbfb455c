"""The columns that the names in a rule stand for."""

from collections.abc import Sequence

from claimsift.rules.sql_parser import ExpressionError, Node, suggest_name
from claimsift.rules.sql_values import ValueType
from claimsift.schema.cell_parsing import is_birth_name
from claimsift.schema.claim_schema import ClaimSchema
from claimsift.schema.column_names import quote_text
from claimsift.schema.fields import FIELDS

_FIELD_SYNONYMS = {
    "provider": "billing_provider",
    "modifier": "modifiers",
    "diagnosis": "diagnoses",
}


class ColumnScope:
    """Resolves a name to a column of the table, in any letter case, or else to a claim field.

    `unscored_columns` are stored columns that have no role. They are texts.
    """

    def __init__(self, schema: ClaimSchema, unscored_columns: Sequence[str] = ()) -> None:
        self.schema = schema
        self.columns = [*schema.roles.by_column, *unscored_columns]
        self.birth_column = next(filter(is_birth_name, schema.roles.date_columns), None)
        fields = schema.get_fields()
        self._columns_by_name = (
            fields
            | {synonym: fields[name] for synonym, name in _FIELD_SYNONYMS.items()}
            | {column.lower(): [column] for column in self.columns}
        )

    def find_columns(self, name: str) -> list[str]:
        """Return the column `name`, the columns of that field, or none."""
        return [name] if name in self.columns else self._columns_by_name.get(name.lower(), [])

    def list_names(self, column: str) -> list[str]:
        """Return the lower-case names that stand for `column`."""
        return [name for name, columns in self._columns_by_name.items() if column in columns]

    def get_type(self, column: str) -> ValueType:
        roles = self.schema.roles
        if column in roles.date_columns:
            return ValueType.DATE
        return ValueType.NUMBER if column in roles.numeric_columns else ValueType.TEXT

    def build_name_error(self, node: Node, other_names: Sequence[str] = ()) -> ExpressionError:
        name = node.value
        if name.lower() == "age":
            cause = "age needs a service date and a birth date, which a joined table can supply"
        elif name.lower() in (*FIELDS, *_FIELD_SYNONYMS):
            cause = f"no column is the field {quote_text(name)}; set it with refit --field"
        else:
            known_names = [key for key, columns in self._columns_by_name.items() if columns]
            suggestion = suggest_name(name, [*known_names, *self.columns, *other_names])
            advice = suggestion or "; a code or other text goes in single quotes"
            cause = f"there is no column {quote_text(name)}{advice}"
        return ExpressionError(cause, node.position)
