"""Adapting the library's messages, which address a command-line user, for a page."""

import re
from pathlib import PurePath

from claimsift.store import lookup_tables
from claimsift.workspace.reader import WorkspaceReader

# Advice that has an equivalent on the pages. Any other command-line advice is removed.
_PAGE_ADVICE = {
    r"--dates [\w-]+(,? (or )?--dates [\w-]+)+( \(.*?\))?": "the Dates setting below",
    r"add --read-as (\S+)\.(?= |$)": r"enter \1 under Read as, below.",
    r"add --missing (\S+)\.(?= |$)": r"enter \1 under Missing, below.",
    r"as in --encoding (\w+)": r"such as \1, in the Encoding setting below",
    r"--decimal \. or --decimal , \(.*?\)": "the Decimals setting below",
    r"--(dates|decimal|encoding|sheet)\b": r"the \1 setting",
    r"run `claimsift refit --join FILE`": "upload it on the Refit page, under Health",
    r"Give the --join file again": "Upload the members or providers table with it",
    r": `claimsift train` does that": "",
}
_QUOTED_TEXT = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_COMMAND_LINE_ADVICE = re.compile(r"(?<![\w-])--[a-z]|(?:`|: )claimsift [a-z]")
_PLACEHOLDER = re.compile(r"\0(\d+)\0")


def rewrite_advice(message: str) -> str:
    """Replace or remove the command-line advice in `message`. Quoted user text is unchanged."""
    quotations: list[str] = []

    def mask_quotation(match: re.Match[str]) -> str:
        quotations.append(match[0])
        return f"\0{len(quotations) - 1}\0"

    masked = _QUOTED_TEXT.sub(mask_quotation, message.replace("\0", ""))
    for pattern, replacement in _PAGE_ADVICE.items():
        masked = re.sub(pattern, replacement, masked)
    problem, *sentences = re.split(r"(?<=\.) (?=[A-Z])", masked)
    retained = [sentence for sentence in sentences if not _COMMAND_LINE_ADVICE.search(sentence)]
    text = _PLACEHOLDER.sub(lambda match: quotations[int(match[1])], " ".join([problem, *retained]))
    return re.sub(r"^the (?=\w+ setting)", "The ", text)


def format_page_message(reader: WorkspaceReader, message: str) -> str:
    """Return `message` without the server's directories and without command-line advice."""
    with reader.database.begin_read() as connection:
        lookup_names = lookup_tables.get_lookup_table_names(connection)
    directory = reader.directory
    uploads_path = re.escape(str(directory.uploads_path.resolve()))
    message = re.sub(rf"{uploads_path}[/\\]\w+[/\\]\w+[/\\]", "", message)
    for path in (*lookup_names, str(directory.roles_path)):
        message = message.replace(path, PurePath(path).name)
    return rewrite_advice(message)
