"""The Jinja environment of reports, which the server's pages extend."""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from claimsift.explanations import formatting
from claimsift.reports import charts, profile_charts
from claimsift.workspace.finding_cases import get_finding_sentences


def create_environment(*package_names: str) -> Environment:
    """Return an environment with this package's templates and those of `package_names`."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(name) for name in (*package_names, __package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "format_count": formatting.format_count,
        "format_fraction": formatting.format_fraction,
        "format_integer": lambda value: f"{value:,.0f}",
        "format_money": formatting.format_money,
        "format_position": lambda value: f"{value:.2f}%",
        "format_timestamp": formatting.format_timestamp,
        "get_finding_sentences": get_finding_sentences,
    }
    environment.globals |= {"charts": charts, "profile_charts": profile_charts}
    return environment
